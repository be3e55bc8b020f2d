// The 2-D map: a canvas with one point per image. Hovering over a point or a card highlights the cohort in both.

import { createButton, getCohortColour, getElement } from "./dom.js";
import { data, emitEvent, journal } from "./store.js";
import { createImage } from "./thumbnails.js";

const MIN_SCALE = 0.9;
const MAX_SCALE = 60;
const ZOOM_STEP = 1.6;
const HIT_RADIUS_PIXELS = 12;
const DRAG_THRESHOLD_PIXELS = 5;
const LABEL_HEIGHT_PIXELS = 19;

const { images } = data;

/** `size` is the width and height of the canvas in CSS pixels. The offsets `left` and `top` are fractions of it. */
export class CohortMap {
  canvas = getElement("map");
  cohorts = [];
  highlightedId = null;

  constructor() {
    this.resetViewport();
    new ResizeObserver(() => this.scheduleRender()).observe(this.canvas);
    this.canvas.onpointerdown = () => (this.dragDistance = 0);
    this.canvas.onpointermove = (event) => (event.buttons ? this.handleDrag(event) : this.handleHover(event));
    this.canvas.onpointerleave = () => this.handleHover(null);
    this.canvas.onclick = (event) => {
      const image = this.findNearestImage(event);
      if (image !== null && this.dragDistance < DRAG_THRESHOLD_PIXELS) {
        emitEvent("openImage", { image, sequence: [image] });
      }
    };
    this.canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoomViewport(Math.exp(-event.deltaY / 400), event.offsetX / this.size, event.offsetY / this.size);
    };
    getElement("zoom-in").onclick = () => this.zoomViewport(ZOOM_STEP, 0.5, 0.5);
    getElement("zoom-out").onclick = () => this.zoomViewport(1 / ZOOM_STEP, 0.5, 0.5);
  }

  resetViewport() {
    Object.assign(this, { scale: MIN_SCALE, left: 0.05, top: 0.05 });
  }

  getPixelX = (image) => (this.left + (this.scale * images.x[image]) / data.mapSide) * this.size;
  getPixelY = (image) => (this.top + (this.scale * images.y[image]) / data.mapSide) * this.size;

  setCohorts(cohorts) {
    this.cohorts = cohorts;
    this.labels = cohorts.map((cohort) => {
      const scrollToCard = () =>
        getElement(`cohort-${cohort.id}`).scrollIntoView({ behavior: "smooth", block: "center" });
      const element = createButton(cohort.name, scrollToCard, { className: "map-label", tabIndex: -1 });
      element.onpointerenter = () => this.highlightCohort(cohort.id);
      element.onpointerleave = () => this.highlightCohort(null);
      return { cohort, element, anchorImage: findCentralImage(cohort.members) };
    });
    this.labels.sort((a, b) => b.cohort.members.length - a.cohort.members.length);
    getElement("map-labels").replaceChildren(...this.labels.map(({ element }) => element));
    this.scheduleRender();
  }

  /** Highlight the points and the card of `cohortId`, or clear the highlight if it is null. */
  highlightCohort(cohortId) {
    if (this.highlightedId === cohortId) return;
    getElement(`cohort-${this.highlightedId}`)?.classList.remove("linked");
    getElement(`cohort-${cohortId}`)?.classList.add("linked");
    this.highlightedId = cohortId;
    this.scheduleRender();
  }

  /** Zoom by `factor` around the fixed point `x`, `y`, in fractions of `size`. */
  zoomViewport(factor, x, y) {
    const clampedFactor = Math.min(MAX_SCALE / this.scale, factor);
    this.left = x - (x - this.left) * clampedFactor;
    this.top = y - (y - this.top) * clampedFactor;
    this.scale *= clampedFactor;
    if (this.scale <= MIN_SCALE) this.resetViewport();
    this.scheduleRender();
  }

  handleDrag({ movementX, movementY }) {
    this.dragDistance += Math.hypot(movementX, movementY);
    this.left += movementX / this.size;
    this.top += movementY / this.size;
    this.scheduleRender();
  }

  /** Return the image nearest to the pointer within HIT_RADIUS_PIXELS, or null. */
  findNearestImage({ offsetX, offsetY }) {
    let nearestImage = null;
    let minSquaredDistance = HIT_RADIUS_PIXELS ** 2;
    for (const { members } of this.cohorts) {
      for (const image of members) {
        const squaredDistance = (this.getPixelX(image) - offsetX) ** 2 + (this.getPixelY(image) - offsetY) ** 2;
        if (squaredDistance < minSquaredDistance) {
          nearestImage = image;
          minSquaredDistance = squaredDistance;
        }
      }
    }
    return nearestImage;
  }

  /** `event` is null when the pointer leaves the canvas. */
  handleHover(event) {
    const image = event && this.findNearestImage(event);
    const preview = getElement("map-preview");
    preview.hidden = image === null;
    this.canvas.style.cursor = image === null ? "grab" : "pointer";
    this.highlightCohort(image === null ? null : journal.review.cohortIds[image]);
    if (image === null) return;
    const offsetTowardsCentre = (position) => `${position + (position > this.size / 2 ? -112 : 16)}px`;
    Object.assign(preview.style, { left: offsetTowardsCentre(event.offsetX), top: offsetTowardsCentre(event.offsetY) });
    if (preview.firstChild?.imageIndex !== image) preview.replaceChildren(createImage(image));
  }

  scheduleRender() {
    this.frameRequestId ??= requestAnimationFrame(() => {
      this.frameRequestId = null;
      this.size = this.canvas.clientWidth;
      if (!this.size) return; // The Cohorts view is hidden.
      this.drawPoints();
      this.positionLabels();
    });
  }

  drawPoints() {
    this.canvas.width = this.canvas.height = Math.round(this.size * devicePixelRatio);
    const context = this.canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const radius = Math.min(4, Math.max(0.6, 95 * Math.sqrt(this.scale / images.x.length)));
    for (const { id, members } of this.cohorts) {
      context.fillStyle = getCohortColour(id);
      context.globalAlpha = this.highlightedId === null || this.highlightedId === id ? 0.8 : 0.12;
      for (const image of members) {
        const [x, y] = [this.getPixelX(image), this.getPixelY(image)];
        if (Math.min(x, y) < 0 || Math.max(x, y) > this.size) continue;
        if (radius < 1.2) {
          context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius); // Much faster, and looks like a circle.
        } else {
          context.beginPath();
          context.arc(x, y, radius, 0, 2 * Math.PI);
          context.fill();
        }
      }
    }
  }

  /** Position labels greedily by cohort size. Unless highlighted, hide one that fits neither above nor below. */
  positionLabels() {
    const widths = this.labels.map(({ element }) => element.offsetWidth);
    const occupiedBoxes = [];
    this.labels.forEach(({ cohort, element, anchorImage }, index) => {
      const width = widths[index];
      const anchorX = this.getPixelX(anchorImage);
      const x = Math.min(Math.max(anchorX - width / 2, 2), this.size - width - 2);
      const isDisjoint = (box, y) =>
        Math.abs(box.y - y) > LABEL_HEIGHT_PIXELS || x > box.x + box.width || box.x > x + width;
      const candidateYs = [-32, 12].map((offset) => this.getPixelY(anchorImage) + offset);
      const freeY = candidateYs.find((y) => y >= 0 && occupiedBoxes.every((box) => isDisjoint(box, y)));
      const hasRoom = freeY !== undefined;
      const y = freeY ?? candidateYs[0];
      const isVisible = anchorX > 0 && anchorX < this.size && (hasRoom || this.highlightedId === cohort.id);
      if (hasRoom) occupiedBoxes.push({ x, y, width });
      element.style.cssText = `translate: ${x}px ${y}px; visibility: ${isVisible ? "visible" : "hidden"}`;
    });
  }
}

/** Return the member nearest to the coordinate-wise median of `members`. */
function findCentralImage(members) {
  const computeMedian = (values) => Int32Array.from(members, (image) => values[image]).sort()[members.length >> 1];
  const [x, y] = [computeMedian(images.x), computeMedian(images.y)];
  const getSquaredDistance = (image) => (images.x[image] - x) ** 2 + (images.y[image] - y) ** 2;
  return members.reduce((best, image) => (getSquaredDistance(image) < getSquaredDistance(best) ? image : best));
}
