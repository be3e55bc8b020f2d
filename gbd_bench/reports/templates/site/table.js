// Filter, sort and rank the rows of a ranking table. A `column` is an index into a row's cells.
/* exported queryAll, getHeaders, getName, getValue, hasFlag, filterCells, filterRows, sortRows, updateRanks */
const queryAll = (root, selector) => [...root.querySelectorAll(selector)];
const getRows = (root) => queryAll(root, "tr.entry");
const getHeaders = (table) => queryAll(table, "thead tr:last-child th");
const getName = (row) => row.querySelector(".label").textContent;
const getValue = (row, column) => Number(row.cells[column].dataset.value ?? NaN);
const hasFlag = (element, name) => name in element.dataset;
const isRankable = (row, column) => !isNaN(getValue(row, column)) && !hasFlag(row.cells[column], "collapsed");

// Show the cells of one dataset and one metric. An empty filter selects every dataset, or the headline metrics.
function filterCells(table, filters) {
  const isColumnVisible = ({ dataset }) => !filters.column || dataset.column === filters.column;
  const isMetricVisible = (header) =>
    filters.metric ? header.dataset.metric === filters.metric : hasFlag(header, "headline");
  const headers = getHeaders(table);
  const visibleMask = headers.map((header, index) => !index || (isColumnVisible(header) && isMetricVisible(header)));
  for (const row of [headers[0].parentNode, ...queryAll(table, "tr.entry, tfoot tr")]) {
    visibleMask.forEach((isVisible, index) => (row.cells[index].hidden = !isVisible));
  }
  for (const element of queryAll(table, ".group, figure")) element.hidden = !isColumnVisible(element);
  for (const group of queryAll(table, ".group")) {
    group.colSpan = headers.filter((header) => header.dataset.column === group.dataset.column && !header.hidden).length;
  }
  table.classList.toggle("single-metric", Boolean(filters.metric));
}

// Filter the rows and their points. The visible cells determine a row's badges and whether it has enough seeds.
function filterRows(table, filters) {
  const words = filters.q.toLowerCase().split(/\s+/);
  const track = filters.track === "mixed" ? "" : filters.track;
  const lacksSeeds = (element) => Boolean(filters.seeds) && hasFlag(element, "single");
  const hiddenIds = new Set();
  for (const row of queryAll(table, "tr.entry, tfoot tr")) {
    const cells = queryAll(row, "td[data-value]:not([hidden])");
    for (const badge of queryAll(row, "[data-flag]")) {
      badge.hidden = !cells.some((cell) => hasFlag(cell, badge.dataset.flag));
    }
    if (!row.matches(".entry")) {
      row.hidden = cells.length === 0; // No filter applies to the reference rows.
      continue;
    }
    for (const cell of cells) cell.classList.toggle("excluded", lacksSeeds(cell));
    const text = `${getName(row)} ${row.dataset.name} ${row.dataset.track}`.toLowerCase();
    row.hidden =
      !words.every((word) => text.includes(word)) ||
      (track !== "" && row.dataset.track !== track) ||
      (filters.seeds !== "" && cells.every(lacksSeeds));
    if (row.hidden) hiddenIds.add(row.dataset.id);
  }
  for (const point of queryAll(table, "svg a")) {
    point.toggleAttribute("hidden", hiddenIds.has(point.dataset.id) || lacksSeeds(point));
  }
  table.querySelector(".empty").hidden = getRows(table).some((row) => !row.hidden);
}

// Sort by name if `column` is 0, and otherwise best first. Collapsed and then missing results are always last.
function sortRows(table, column, isReversed, isMixed) {
  const headers = getHeaders(table);
  const isAscending = (column === 0 || headers[column].dataset.direction === "-1") !== isReversed;
  const getPriority = (row) => column && isNaN(getValue(row, column)) + !isRankable(row, column);
  const compareRows = (a, b) =>
    column ? getValue(a, column) - getValue(b, column) : getName(a).localeCompare(getName(b));
  const sign = isAscending ? 1 : -1;
  const rows = getRows(table).sort((a, b) => getPriority(a) - getPriority(b) || sign * compareRows(a, b) || 0);
  const bodies = queryAll(table, "tbody");
  for (const row of rows) {
    (isMixed ? bodies.at(-1) : bodies.find((body) => body.dataset.track === row.dataset.track)).append(row);
  }
  headers.forEach((header, index) => {
    header.ariaSort = index !== column ? null : isAscending ? "ascending" : "descending";
  });
}

// Rank the rows of `body` by `column`, and mark each visible column's best value. Filtered rows keep their ranks.
function updateRanks(body, headers, column) {
  const rows = getRows(body);
  body.hidden = rows.every((row) => row.hidden);
  headers.forEach((header, index) => {
    if (index === 0 || header.hidden) return;
    const direction = Number(header.dataset.direction); // 0 if neither a high nor a low value is better.
    const scores = rows.map((row) => (direction && isRankable(row, index) ? direction * getValue(row, index) : NaN));
    const rankedCount = scores.filter((score) => !isNaN(score)).length;
    rows.forEach((row, rowIndex) => {
      const rank = isNaN(scores[rowIndex]) ? "" : scores.filter((score) => score > scores[rowIndex]).length + 1;
      row.cells[index].classList.toggle("best", rank === 1 && rankedCount > 1);
      if (index === column) row.querySelector(".rank").textContent = rank;
    });
  });
}
