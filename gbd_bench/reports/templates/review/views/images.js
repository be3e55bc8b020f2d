// The Images view: all images sorted by name, with filters.

import { formatCount } from "../state/text.js";
import { getElement } from "./dom.js";
import { FilterBar } from "./filters.js";
import { Gallery } from "./gallery.js";
import { data } from "./store.js";

export class ImagesView {
  constructor() {
    const sortedImages = data.exportOrder.filter((row) => row < data.images.path.length);
    const showFirstPage = () => this.gallery.showPage(0);
    this.filterBar = new FilterBar(getElement("image-filters"), showFirstPage, { includeStatus: true });
    this.filterBar.loadSourceOptions();
    const applyFilters = () => {
      const images = sortedImages.filter(this.filterBar.createPredicate());
      getElement("image-count").textContent = formatCount(images.length, "image");
      return images;
    };
    this.gallery = new Gallery(applyFilters, () => scrollTo(0, 0), { showCaptions: true });
    getElement("images-view").append(this.gallery.grid, this.gallery.footer);
  }

  render() {
    this.gallery.render();
  }
}
