// DOM helpers. User-provided names enter the page only as text nodes, never as HTML.

import { formatNumber } from "../state/text.js";

const NOTIFICATION_DURATION_MS = 4000;
const PALETTE = [
  "#2a7fc1", "#e0762b", "#2f9e6b", "#c9468f", "#8461d1", "#c9a40f", "#17a5b5", "#d4453c", "#7f9c25", "#96674a",
  "#5a6cf0", "#f08fa3", "#5c7a89", "#b04fd6", "#1d6b55", "#f0a850",
];

export const getElement = (id) => document.getElementById(id);

/** `selector` is a tag name with optional classes, such as `p.note.warn`. `children` are as in `setChildren`. */
export function createElement(selector, properties = {}, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  if (classNames.length) element.classList.add(...classNames);
  return setChildren(element, ...children);
}

/** Replace the children of `element` and return it. Nested arrays are flattened, and falsy values are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const createButton = (label, onclick, properties = {}) =>
  createElement("button", { type: "button", onclick, ...properties }, label);

/** Create Previous and Next buttons, which call `onStep` with -1 and 1. */
export function createPager(index, count, onStep) {
  return createElement(
    "div.pager",
    {},
    createButton("‹", () => onStep(-1), { ariaLabel: "Previous", disabled: index === 0 }),
    `${formatNumber(index + 1)} of ${formatNumber(count)}`,
    createButton("›", () => onStep(1), { ariaLabel: "Next", disabled: index === count - 1 }),
  );
}

export const getCohortColour = (id) => PALETTE[id] ?? `hsl(${(id * 137.5) % 360} 55% ${40 + (id % 3) * 9}%)`;
export const createSwatch = (id) => createElement("i.swatch", { style: `background: ${getCohortColour(id)}` });

/** Resolves once the search index and the thumbnails at the end of the file are parsed. The page works before that. */
export const documentParsed = new Promise((resolve) =>
  document.readyState === "loading" ? addEventListener("DOMContentLoaded", resolve) : resolve(),
);

export const isTextInputEvent = ({ target }) =>
  target.matches("select, textarea, input:not([type=checkbox], [type=radio])");

let notificationTimer;
export function showNotification(text) {
  const popover = getElement("notice");
  popover.textContent = text;
  popover.togglePopover(false); // Reopening the popover moves it above any open dialog.
  popover.togglePopover(true);
  clearTimeout(notificationTimer);
  notificationTimer = setTimeout(() => popover.togglePopover(false), NOTIFICATION_DURATION_MS);
}

/** Open and return a modal dialog. On close, it is removed from the DOM and its `closeSignal` is aborted. */
export function openDialog(className, title, ...content) {
  const closeButton = createButton("✕", () => dialog.close(), { className: "close", ariaLabel: "Close" });
  const header = createElement("header", {}, createElement("h2", {}, title), closeButton);
  const controller = new AbortController();
  const properties = { ariaLabel: title, tabIndex: -1, closeSignal: controller.signal };
  const dialog = createElement(`dialog.${className}`, properties, header, content);
  dialog.addEventListener("close", () => {
    controller.abort();
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
