// Thumbnails, which are decoded lazily as they approach the viewport. The file stores them as space-separated base64:
// the featured ones before the scripts, and the others at its end, in chunks of `data.sheetSize`.

import { GROUPED, LABELLED } from "../state/review.js";
import { getImageName } from "../state/text.js";
import { createElement, createSwatch, documentParsed, getElement } from "./dom.js";
import { data, emitEvent, journal } from "./store.js";

const JPEG_BASE64_PREFIX = "/9j/";

const readChunk = (elementId) => getElement(elementId).textContent.split(" ");
const featuredThumbnails = new Map(readChunk("featured").map((base64, index) => [data.featured[index], base64]));
const chunkCache = new Map();
const loadedImages = new Set();

function readThumbnail(image) {
  if (featuredThumbnails.has(image)) return featuredThumbnails.get(image);
  const chunkIndex = Math.floor(image / data.sheetSize);
  if (!chunkCache.has(chunkIndex)) chunkCache.set(chunkIndex, readChunk(`sheet-${chunkIndex}`));
  return chunkCache.get(chunkIndex)[image % data.sheetSize];
}

function loadImage(element) {
  const base64 = readThumbnail(element.imageIndex);
  element.src = `data:image/${base64.startsWith(JPEG_BASE64_PREFIX) ? "jpeg" : "webp"};base64,${base64}`;
  loadedImages.add(element.imageIndex);
}

const viewportObserver = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting || !entry.target.isConnected)) {
      viewportObserver.unobserve(target);
      if (!target.isConnected) continue;
      if (featuredThumbnails.has(target.imageIndex)) loadImage(target);
      else documentParsed.then(() => loadImage(target));
    }
  },
  { rootMargin: "800px" },
);

export function createImage(image) {
  const element = createElement("img", { imageIndex: image, alt: "", draggable: false });
  if (loadedImages.has(image)) loadImage(element);
  else viewportObserver.observe(element);
  return element;
}

/** Create a button that opens `image` in the viewer, where the arrow keys step through the images of `sequence`. */
export function createThumbnail(image, sequence) {
  const onclick = () => emitEvent("openImage", { image, sequence });
  const checkMark = journal.review.getStatus(image) === LABELLED && createElement("i.tick", {}, "✓");
  const properties = { type: "button", title: getImageName(data, image), onclick };
  return createElement("button.thumbnail", properties, createImage(image), checkMark);
}

export const createStrip = (images, maxCount = 5) =>
  createElement("div.strip", {}, images.slice(0, maxCount).map((image) => createThumbnail(image, images)));

/** Create a caption with the cohort of `image`, and a question mark if that is an unreviewed prediction. */
export function createCaption(image) {
  const { review } = journal;
  if (review.isRejected(image)) return createElement("figcaption", {}, "rejected");
  const { id, name } = review.getCohort(image);
  const isPrediction = ![GROUPED, LABELLED].includes(review.getStatus(image));
  return createElement("figcaption", {}, createSwatch(id), name, isPrediction && "?");
}

export const createFigure = (image, sequence) =>
  createElement("figure", {}, createThumbnail(image, sequence), createCaption(image));
