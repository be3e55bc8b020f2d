// The filter bar of the Find and Images views.

import { countValues } from "../state/collections.js";
import { createImageFilter } from "../state/filters.js";
import { formatNumber } from "../state/text.js";
import { createElement, setChildren } from "./dom.js";
import { data, getCohortSummaries, journal } from "./store.js";

const compareNames = new Intl.Collator("en", { numeric: true }).compare;
const capitaliseText = (text) => text[0].toUpperCase() + text.slice(1);
const getSelectedNumber = (select) => (select?.value ? Number(select.value) : undefined);

/** Fill `select` with `options`, which are `[number, text]` pairs. Preserve the selection if it is among them. */
function setOptions(select, options) {
  const selectedValue = select.value;
  const createOption = ([number, text]) => new Option(text, number, false, `${number}` === selectedValue);
  return setChildren(select, new Option("All", ""), options.map(createOption));
}

function getSourceOptions({ codes, values }) {
  return [...countValues(codes.filter((code) => code >= 0))]
    .sort(([a], [b]) => compareNames(values[a], values[b]))
    .map(([code, count]) => [code, `${values[code]} (${formatNumber(count)})`]);
}

export class FilterBar {
  textInput = createElement("input", { type: "search", placeholder: data.hiddenNames ? "Image 62" : "Any part of it" });
  cohortSelect = createElement("select");
  sourceSelects = data.sources.map((source) => (source.groups ? createElement("select") : null));

  constructor(container, oninput, { includeStatus = false } = {}) {
    this.statusSelect = includeStatus ? setOptions(createElement("select"), [...data.statuses.entries()]) : null;
    const fields = [
      [data.hiddenNames ? "Image" : "File name", this.textInput],
      ["Cohort", this.cohortSelect],
      ["Status", this.statusSelect],
      ...data.sources.map(({ column }, index) => [capitaliseText(column), this.sourceSelects[index]]),
    ].filter(([, control]) => control);
    this.controls = fields.map(([name, control]) => Object.assign(control, { ariaLabel: name }));
    setChildren(container, fields.map(([name, control]) => createElement("label", {}, name, control)));
    container.oninput = oninput;
  }

  /** This is slow for thousands of patients, so views call it only when the filter bar becomes visible. */
  loadSourceOptions() {
    for (const [index, select] of this.sourceSelects.entries()) {
      if (select) setOptions(select, getSourceOptions(data.sources[index]));
    }
  }

  /** Clear all filters, then select the value `code` of `data.sources[sourceIndex]`. */
  selectSourceValue(sourceIndex, code) {
    for (const control of this.controls) control.value = "";
    this.sourceSelects[sourceIndex].value = code;
  }

  /** Return the filters for `createImageFilter`, after updating the cohort options if the review has changed. */
  readValues() {
    if (this.renderedReview !== journal.review) {
      const toOption = ({ id, name, members }) => [id, `${name} (${formatNumber(members.length)})`];
      setOptions(this.cohortSelect, getCohortSummaries().map(toOption));
      this.renderedReview = journal.review;
    }
    return {
      text: this.textInput.value,
      cohortId: getSelectedNumber(this.cohortSelect),
      status: getSelectedNumber(this.statusSelect),
      sourceCodes: this.sourceSelects.map(getSelectedNumber),
    };
  }

  createPredicate() {
    return createImageFilter(journal.review, this.readValues());
  }
}
