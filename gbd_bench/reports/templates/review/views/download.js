// Download the export. Browsers do not report whether a download succeeded, so the reviewer confirms it.

import { buildLabelsCsv } from "../state/export.js";
import { formatCount } from "../state/text.js";
import { createElement, getElement, openDialog } from "./dom.js";
import { emitEvent, journal } from "./store.js";

function generateFileName() {
  const date = new Date();
  const localTimestamp = new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  return `labels-${localTimestamp.replace("T", "-").replaceAll(":", "")}.csv`;
}

export function exportLabels() {
  const { review, unlabelledPositives } = journal;
  const csv = buildLabelsCsv(review);
  const fileName = generateFileName();
  createElement("a", { href: URL.createObjectURL(new Blob([csv], { type: "text/csv" })), download: fileName }).click();

  getElement("download").hidden = false;
  getElement("download-name").textContent = fileName;
  getElement("download-finds").textContent = unlabelledPositives.length
    ? `What you found but have not named (${formatCount(unlabelledPositives.length, "image")}) is not labelled in it.`
    : "";
  getElement("download-arrived").onclick = () => {
    getElement("download").hidden = true;
    journal.markExported(review);
    emitEvent("change");
  };
  getElement("download-failed").onclick = () => openFallbackDialog(csv, fileName);
}

function openFallbackDialog(csv, fileName) {
  const properties = { value: csv, readOnly: true, rows: 14, wrap: "off", ariaLabel: "The export" };
  const textarea = createElement("textarea", properties);
  const hint =
    `Allow downloads for this page and export again. Or copy this text, and save it in UTF-8 as ${fileName}.`;
  openDialog("wide", "If the browser refuses the download", createElement("p", {}, hint), textarea);
  textarea.select();
}
