// A paginated gallery with checkboxes. A decision deselects only its images, and preserves the scroll position.

import { formatNumber, getImageName } from "../state/text.js";
import { createImageActions } from "./actions.js";
import { createButton, createElement, createPager, openDialog, setChildren } from "./dom.js";
import { data, getCohortSummaries, journal, subscribeToEvent } from "./store.js";
import { createCaption, createThumbnail } from "./thumbnails.js";

const PAGE_SIZE = 60;

export class Gallery {
  pageIndex = 0;
  selection = new Set();
  grid = createElement("div.gallery");
  footer = createElement("footer.tools");
  renderedDecisionCount = journal.decisions.length;

  constructor(getImages, scrollToTop, { showCaptions = false } = {}) {
    Object.assign(this, { getImages, scrollToTop, showCaptions });
  }

  showPage(pageIndex) {
    this.pageIndex = pageIndex;
    this.render();
    this.scrollToTop();
  }

  render() {
    const images = this.getImages();
    const newDecisions = journal.decisions.slice(this.renderedDecisionCount);
    const decidedImages = new Set(newDecisions.flatMap((decision) => decision.chosen ?? []));
    this.renderedDecisionCount = journal.decisions.length;
    this.selection = new Set(images.filter((image) => this.selection.has(image) && !decidedImages.has(image)));
    this.pageCount = Math.max(1, Math.ceil(images.length / PAGE_SIZE));
    this.pageIndex = Math.min(this.pageIndex, this.pageCount - 1);
    this.pageImages = images.slice(this.pageIndex * PAGE_SIZE, (this.pageIndex + 1) * PAGE_SIZE);
    const placeholder = !images.length && createElement("p.muted", {}, "No images.");
    setChildren(this.grid, this.pageImages.map((image) => this.createTile(image, images)), placeholder);
    this.renderFooter();
  }

  setSelected(image, isSelected) {
    if (isSelected) this.selection.add(image);
    else this.selection.delete(image);
  }

  createTile(image, sequence) {
    const name = getImageName(data, image);
    const checkbox = createElement("input", {
      type: "checkbox",
      checked: this.selection.has(image),
      ariaLabel: `Select ${name}`,
      onchange: () => {
        this.setSelected(image, checkbox.checked);
        this.renderFooter();
      },
    });
    const captions = this.showCaptions && [createElement("small", {}, name.split("/").at(-1)), createCaption(image)];
    return createElement("figure.selectable", {}, createThumbnail(image, sequence), checkbox, captions);
  }

  renderFooter() {
    const isPageSelected = this.pageImages.length > 0 && this.pageImages.every((image) => this.selection.has(image));
    const toggleButton = createButton(isPageSelected ? "Unselect these" : "Select these", () => {
      for (const image of this.pageImages) this.setSelected(image, !isPageSelected);
      this.render();
    });
    const counter = createElement("span", {}, `${formatNumber(this.selection.size)} selected`);
    const changePage = (offset) => this.showPage(this.pageIndex + offset);
    setChildren(
      this.footer,
      createElement("div.actions", {}, toggleButton, counter),
      createElement("div.actions.verdicts", {}, createImageActions([...this.selection])),
      this.pageCount > 1 && createPager(this.pageIndex, this.pageCount, changePage),
    );
  }
}

/** @param {{name?: string, getImages: () => number[], hint: string}[]} tabs The first non-empty tab is opened. */
function openGalleryDialog(title, tabs) {
  let activeTab = tabs.find(({ getImages }) => getImages().length) ?? tabs[0];
  const gallery = new Gallery(() => activeTab.getImages(), () => gallery.grid.scrollTo(0, 0));
  const tabBar = createElement("div.actions.tabs");
  const createTabButton = (tab) =>
    createButton(tab.name, () => selectTab(tab), { ariaPressed: `${tab === activeTab}` });
  const selectTab = (tab) => {
    activeTab = tab;
    setChildren(tabBar, tabs.length > 1 && tabs.map(createTabButton), createElement("span.muted", {}, tab.hint));
    gallery.showPage(0);
  };
  const dialog = openDialog("browser", title, tabBar, gallery.grid, gallery.footer);
  subscribeToEvent("change", () => gallery.render(), dialog.closeSignal);
  selectTab(activeTab);
}

export function openCohortGallery({ id, name }) {
  // The cohort may become empty while the dialog is open, and then has no summary.
  const findSummary = () => getCohortSummaries().find((cohort) => cohort.id === id);
  const getSuggestedImages = () => data.suggested.filter((image) => journal.review.isMember(image, id));
  const getBorderlineImages = () => findSummary()?.borderlineImages ?? [];
  openGalleryDialog(name, [
    { name: "Suggested", getImages: getSuggestedImages, hint: "A fair sample. Confirm or move these first." },
    { name: "Borderline", getImages: getBorderlineImages, hint: "The least certain come first." },
    { name: "All", getImages: () => findSummary()?.members ?? [], hint: "The most typical come first." },
  ]);
}

export const getRejectedImages = () =>
  journal.review.typicalityOrder.filter((image) => journal.review.isRejected(image));

export function openRejectedGallery() {
  const hint = "An image that you bring back has its label again.";
  openGalleryDialog("Rejected", [{ getImages: getRejectedImages, hint }]);
}
