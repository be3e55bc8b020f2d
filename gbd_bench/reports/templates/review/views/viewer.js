// The viewer dialog: one image with its metadata and its nearest neighbours.

import { GROUPED, LABELLED, OPEN, UNREVIEWED } from "../state/review.js";
import { getNeighbours } from "../state/summaries.js";
import { formatPercent, getImageName } from "../state/text.js";
import { createImageActions } from "./actions.js";
import { createButton, createElement, createPager, createSwatch, openDialog, setChildren } from "./dom.js";
import { data, emitEvent, journal, subscribeToEvent } from "./store.js";
import { createFigure, createImage } from "./thumbnails.js";

const STATUS_DESCRIPTIONS = {
  [UNREVIEWED]: "The model's guess",
  [GROUPED]: "Placed with its whole cohort, not checked singly",
  [LABELLED]: "Labelled",
  [OPEN]: "Left open",
};

let viewer = null;

/** Show `image`. The arrow keys and the pager step through the images of `sequence`. */
export function openViewer({ image, sequence }) {
  // If another dialog covers the viewer, reopen the viewer on top.
  if (viewer?.dialog.nextElementSibling) viewer.dialog.close();
  if (!viewer?.dialog.open) {
    const body = createElement("div.body");
    viewer = { body, dialog: openDialog("viewer", "Image", body) };
    viewer.dialog.onkeydown = ({ key }) => {
      if (key === "ArrowLeft") showAdjacentImage(-1);
      else if (key === "ArrowRight") showAdjacentImage(1);
    };
    subscribeToEvent("change", renderViewer, viewer.dialog.closeSignal);
  }
  Object.assign(viewer, { image, sequence });
  renderViewer();
}

function showAdjacentImage(offset) {
  const { sequence } = viewer;
  const image = sequence[sequence.indexOf(viewer.image) + offset];
  if (image !== undefined) openViewer({ image, sequence });
}

function createMetadataList(image) {
  const { review } = journal;
  const { id, name } = review.getCohort(image);
  const { confidence, cohort: predictedCohortIds, novelty } = data.images;
  const entries = [
    ["Cohort", [createSwatch(id), name]],
    ["Status", review.isRejected(image) ? "Rejected" : STATUS_DESCRIPTIONS[review.baseStatuses[image]]],
    ["Confidence", `${formatPercent(confidence[image] / 1000)} for ${data.cohorts[predictedCohortIds[image]]}`],
    ["Novelty", `Higher than ${novelty[image]}% of the archive`],
  ];
  for (const [sourceIndex, { column, codes, values, groups: isFilterable }] of data.sources.entries()) {
    const code = codes[image];
    if (code < 0) continue;
    const applyFilter = () => emitEvent("filterBySource", { sourceIndex, code });
    const properties = { className: "link", title: `Show all images of this ${column}` };
    entries.push([column, isFilterable ? createButton(values[code], applyFilter, properties) : values[code]]);
  }
  const items = entries.map(([term, value]) => [createElement("dt", {}, term), createElement("dd", {}, value)]);
  return createElement("dl.facts", {}, items);
}

function renderViewer() {
  const { image, sequence, dialog, body } = viewer;
  const neighbours = getNeighbours(data, image);
  const pager = sequence.length > 1 && createPager(sequence.indexOf(image), sequence.length, showAdjacentImage);
  const searchButton = createButton("Find more like this", () => emitEvent("startSearch", [image]));
  dialog.querySelector("h2").textContent = getImageName(data, image);
  setChildren(
    body,
    createElement("div.large", {}, createImage(image), pager),
    createElement(
      "div.about",
      {},
      createElement("div.actions", {}, createImageActions([image]), searchButton),
      createMetadataList(image),
      createElement("h4", {}, "Most similar cases"),
      createElement("div.similar", {}, neighbours.map((neighbour) => createFigure(neighbour, [image, ...neighbours]))),
    ),
  );
  // Rendering removes the focused button. Focus the dialog, so that it still receives the arrow keys.
  if (!dialog.contains(document.activeElement) && !dialog.nextElementSibling?.open) dialog.focus();
}
