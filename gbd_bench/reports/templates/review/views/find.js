// The Find view: the reviewer answers yes or no for a page of images, and the answers rank the next page.

import { Ranking } from "../ranking.js";
import { formatCount, getImageName } from "../state/text.js";
import { openMoveDialog } from "./dialogs.js";
import { createButton, createElement, documentParsed, getElement, isTextInputEvent, setChildren } from "./dom.js";
import { FilterBar } from "./filters.js";
import { data, emitEvent, journal, recordDecision } from "./store.js";
import { createCaption, createThumbnail } from "./thumbnails.js";

const MAX_POSITIVE_THUMBNAILS = 200;

// Decode the index as soon as it is parsed, so that the first search does not wait for it.
const rankingLoaded = documentParsed.then(() => new Ranking(JSON.parse(getElement("search-index").textContent)));

const getPositives = () => journal.search.allPositives.filter((image) => !journal.review.isRejected(image));

export class FindView {
  pageImages = [];
  cursorIndex = 0;

  constructor() {
    const filterContainer = getElement("find-filters");
    this.filterBar = new FilterBar(filterContainer, () => this.render());
    filterContainer.parentNode.addEventListener("toggle", () => this.filterBar.loadSourceOptions(), { once: true });
    getElement("next-screen").onclick = () => this.submitPage();
    getElement("name-found").onclick = openNamingDialog;
    getElement("new-search").onclick = () => emitEvent("startSearch", []);
    addEventListener("keydown", (event) => this.handleKeydown(event));
    rankingLoaded.then((ranking) => {
      this.ranking = ranking;
      this.render();
    });
  }

  render() {
    if (!this.ranking) return;
    this.updatePage();
    const { positives, negatives } = journal.search;
    const tiles = this.pageImages.map((image, index) => this.createTile(image, index));
    const placeholder = !tiles.length && createElement("p.muted", {}, "No unchecked image is left to show.");
    setChildren(getElement("screen"), tiles, placeholder);
    const title = positives.length ? "More like what you found" : "The likeliest rare findings";
    getElement("find-title").textContent = title;
    getElement("next-screen").disabled = !tiles.length;
    getElement("find-progress").textContent = `${formatCount(positives.length + negatives.length, "image")} answered`;
    renderPositives();
  }

  /** Rank again only if the query has changed, or an unanswered image of the page has been labelled or rejected. */
  updatePage() {
    const { review, search } = journal;
    const queryKey = JSON.stringify([search.positives, search.negatives, this.filterBar.readValues()]);
    const isUnanswered = (image) => !search.pendingAnswers.has(image);
    const hasStaleImage = this.pageImages.some((image) => !review.isUnchecked(image) && isUnanswered(image));
    if (queryKey === this.queryKey && !hasStaleImage) return;
    const matchesFilters = this.filterBar.createPredicate();
    this.queryKey = queryKey;
    this.pageImages = search.selectPage(this.ranking, (image) => review.isUnchecked(image) && matchesFilters(image));
    this.cursorIndex = Math.max(0, this.pageImages.findIndex(isUnanswered));
  }

  createTile(image, index) {
    const currentAnswer = journal.search.pendingAnswers.get(image);
    const createAnswerButton = (label, answer) =>
      createButton(label, () => this.setAnswer(index, currentAnswer === answer ? null : answer), {
        className: label.toLowerCase(),
        ariaPressed: `${currentAnswer === answer}`,
      });
    return createElement(
      "figure.candidate",
      { ariaCurrent: `${index === this.cursorIndex}`, ariaLabel: getImageName(data, image) },
      createThumbnail(image, this.pageImages),
      createElement("kbd", {}, `${(index + 1) % 10}`),
      createCaption(image),
      createElement("div.answers", {}, createAnswerButton("Yes", true), createAnswerButton("No", false)),
    );
  }

  setAnswer(index, answer) {
    const image = this.pageImages[index];
    if (image === undefined) return;
    this.cursorIndex = Math.min(index + 1, this.pageImages.length - 1);
    recordDecision({ kind: "answer", image, yes: answer, text: `Your answer to ${getImageName(data, image)}` });
  }

  togglePositive(index) {
    this.setAnswer(index, journal.search.pendingAnswers.get(this.pageImages[index]) ? null : true);
  }

  submitPage() {
    if (!this.pageImages.length) return;
    recordDecision({ kind: "turn", shown: this.pageImages, text: "The step to the next screen" });
    getElement("find-view").scrollIntoView({ block: "start" });
  }

  moveCursor(offset) {
    this.cursorIndex = Math.max(0, Math.min(this.cursorIndex + offset, this.pageImages.length - 1));
    this.render();
  }

  handleKeydown(event) {
    if (getElement("find-view").hidden || document.querySelector("dialog[open]") || isTextInputEvent(event)) return;
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    const key = event.key.toLowerCase();
    const tileIndex = "1234567890".indexOf(key);
    if (tileIndex >= 0) this.togglePositive(tileIndex);
    else if (key === "y" || key === "n") this.setAnswer(this.cursorIndex, key === "y");
    else if (key === "enter" && !event.target.matches("button, a, summary")) this.submitPage();
    else if (key === "arrowleft") this.moveCursor(-1);
    else if (key === "arrowright") this.moveCursor(1);
    else return;
    event.preventDefault();
    // Move the focus, so that the next Enter submits the page instead of activating the last clicked button.
    getElement("screen").focus({ preventScroll: true });
  }
}

function renderPositives() {
  const positives = getPositives();
  const figures = positives.slice(-MAX_POSITIVE_THUMBNAILS).reverse().map((image) => {
    const name = getImageName(data, image);
    const dismissImage = () => recordDecision({ kind: "dismiss", image, text: `Took back the yes to ${name}` });
    const dismissButton = createButton("✕", dismissImage, { className: "dismiss", ariaLabel: `Remove ${name}` });
    return createElement("figure", {}, createThumbnail(image, positives), dismissButton);
  });
  setChildren(getElement("found"), figures);
  const unlabelledCount = journal.unlabelledPositives.length;
  getElement("found-title").textContent = `Found: ${formatCount(positives.length, "image")}`;
  getElement("name-found").disabled = !unlabelledCount;
  getElement("found-hint").textContent = unlabelledCount
    ? `${formatCount(unlabelledCount, "image")} still to name. Until then, a yes labels nothing.`
    : "A yes labels nothing until you name what you found.";
}

/** Ask for a name for the unlabelled positives. The default is the label of the last labelled positive. */
function openNamingDialog() {
  const { review, unlabelledPositives } = journal;
  const lastLabelled = getPositives().findLast((image) => !review.isUnchecked(image));
  const nameInput = openMoveDialog(unlabelledPositives, {
    title: `Name ${formatCount(unlabelledPositives.length, "image")}`,
    submitLabel: "Save name",
    defaultName: lastLabelled === undefined ? "" : review.getLabel(lastLabelled),
  });
  nameInput.focus();
  nameInput.select();
}
