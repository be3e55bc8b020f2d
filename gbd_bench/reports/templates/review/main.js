// Entry point: routing, undo and redo. A view is created when it is first shown, and only the active view is rendered.

import { CohortsView } from "./views/cohorts.js";
import { closeDialogs, getElement, isTextInputEvent, showNotification } from "./views/dom.js";
import { exportLabels } from "./views/download.js";
import { FindView } from "./views/find.js";
import { ImagesView } from "./views/images.js";
import { emitEvent, journal, recordDecision, subscribeToEvent } from "./views/store.js";
import { openViewer } from "./views/viewer.js";

const VIEW_CLASSES = { cohorts: CohortsView, find: FindView, images: ImagesView, about: null };
const views = {};
const scrollPositions = {};
let activeViewName = null;

function showView(name) {
  if (name === activeViewName) return views[name];
  scrollPositions[activeViewName] = scrollY;
  activeViewName = name;
  for (const viewName of Object.keys(VIEW_CLASSES)) {
    getElement(`${viewName}-view`).hidden = viewName !== name;
    document.querySelector(`nav a[href="#${viewName}"]`).ariaCurrent = viewName === name ? "page" : null;
  }
  if (VIEW_CLASSES[name]) views[name] ??= new VIEW_CLASSES[name]();
  renderPage();
  scrollTo(0, scrollPositions[name] ?? 0);
  document.activeElement?.blur(); // Otherwise Enter would activate the navigation link instead of reaching the view.
  return views[name];
}

function showViewFromHash() {
  const name = location.hash.slice(1);
  showView(Object.hasOwn(VIEW_CLASSES, name) ? name : "cohorts");
}

function navigateToView(name) {
  closeDialogs();
  location.hash = name;
  return showView(name);
}

function renderPage() {
  const { decisions, redoStack, isPersisted, hasUnexportedChanges } = journal;
  views[activeViewName]?.render();
  Object.assign(getElement("undo"), { disabled: !decisions.length, title: decisions.at(-1)?.text ?? "" });
  Object.assign(getElement("redo"), { disabled: !redoStack.length, title: redoStack.at(-1)?.text ?? "" });
  getElement("progress").textContent = hasUnexportedChanges ? "Not yet exported" : "";
  getElement("export").classList.toggle("due", hasUnexportedChanges);
  getElement("unsaved").hidden = isPersisted;
}

function undoDecision() {
  if (journal.decisions.length) showNotification(`Undone: ${journal.decisions.at(-1).text}.`);
  journal.undo();
  emitEvent("change");
}

function redoDecision() {
  journal.redo();
  emitEvent("change");
}

subscribeToEvent("change", renderPage);
subscribeToEvent("openImage", openViewer);
subscribeToEvent("startSearch", (positives) => {
  if (journal.unlabelledPositives.some((image) => !positives.includes(image))) {
    showNotification("A new search. Undo returns to the last one.");
  }
  recordDecision({ kind: "seek", like: positives, text: "The start of a new search" });
  navigateToView("find");
  scrollTo(0, 0);
});
subscribeToEvent("filterBySource", ({ sourceIndex, code }) => {
  const view = navigateToView("images");
  view.filterBar.selectSourceValue(sourceIndex, code);
  view.gallery.showPage(0);
});
getElement("undo").onclick = undoDecision;
getElement("redo").onclick = redoDecision;
getElement("export").onclick = exportLabels;
addEventListener("hashchange", showViewFromHash);
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || isTextInputEvent(event)) return;
  event.preventDefault();
  if (event.shiftKey) redoDecision();
  else undoDecision();
});
addEventListener("beforeunload", (event) => {
  if (journal.hasUnexportedChanges || journal.unlabelledPositives.length) event.preventDefault();
});
showViewFromHash();
