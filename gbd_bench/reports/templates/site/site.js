// The tables are complete without this script. It adds tabs, sorting, filters and the chart, and stores
// the view state in the URL fragment.
/* global queryAll, getHeaders, filterCells, filterRows, sortRows, updateRanks */
/* global buildChartData, renderChart, exportChart, exportScatterPlot */
const form = document.querySelector(".controls");
const tabs = document.querySelector(".tabs");
const chart = document.querySelector(".chart");
const tables = queryAll(document, ".sheet");
const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function updateState(update, minChartHeight = 0) {
  chart.style.minHeight = `${minChartHeight}px`;
  const parameters = Object.entries({ ...readState(), ...update }).filter(([, value]) => value);
  history.replaceState(null, "", "#" + new URLSearchParams(parameters));
  renderView();
}

// Return the index of the column that ranks `table`. It is always visible, since filters override the sort key.
function findRankingColumn(table, state) {
  const headers = getHeaders(table);
  const sortKey = headers.find((header) => header.firstChild.value === state.sort)?.dataset ?? {};
  const column = form.column.value || sortKey.column || table.dataset.lead;
  const metric = form.metric.value || ("headline" in sortKey ? sortKey : headers[1].dataset).metric;
  return headers.findIndex(({ dataset }) => dataset.column === column && dataset.metric === metric);
}

function renderView() {
  const state = readState();
  const table = tables.find(({ dataset }) => dataset.key === state.setting) ?? document.querySelector("[data-opening]");
  const columns = queryAll(table, ".group").map((group) => new Option(group.textContent, group.dataset.column));
  if (table.hidden || !form.column.length) form.column.replaceChildren(new Option("Every one", ""), ...columns);
  for (const field of form.elements) {
    if (field.value !== (state[field.name] ?? "")) field.value = state[field.name] ?? "";
    if (field.selectedIndex === -1) field.value = "";
  }
  for (const element of tables) element.hidden = element !== table;
  for (const tab of tabs.children) tab.ariaPressed = tab.value === table.dataset.key;
  const column = findRankingColumn(table, state);
  const filters = Object.fromEntries(new FormData(form));
  filterCells(table, filters);
  filterRows(table, filters);
  sortRows(table, state.sort === "method" ? 0 : column, Boolean(state.reverse), filters.track === "mixed");
  for (const body of queryAll(table, "tbody")) updateRanks(body, getHeaders(table), column);
  const chartData = buildChartData(table, column);
  renderChart(chart, chartData);
  chart.querySelector("button").onclick = () => exportChart(chartData);
  return { table, column };
}

// Render the URL's state. A narrow screen shows few columns, so scroll the ranking column into view.
function loadView() {
  const { table, column } = renderView();
  const headers = getHeaders(table);
  const first = headers.find((header) => !header.hidden && header.dataset.column === headers[column].dataset.column);
  const scroller = table.querySelector(".scroll");
  const right = headers[column].offsetLeft + headers[column].offsetWidth - scroller.clientWidth;
  scroller.scrollLeft = Math.max(first.offsetLeft - headers[0].offsetWidth, right);
  tabs.scrollLeft = tabs.querySelector("[aria-pressed=true]").offsetLeft - tabs.offsetLeft;
}

const getCurrentKey = () => tables.find((table) => !table.hidden).dataset.key;

tabs.addEventListener("click", ({ target }) => target.value && updateState({ setting: target.value }));
form.addEventListener("input", ({ target }) => updateState({ setting: getCurrentKey(), [target.name]: target.value }));
form.addEventListener("submit", (event) => event.preventDefault());
for (const table of tables) {
  for (const button of queryAll(table, "thead button")) {
    button.addEventListener("click", () => {
      const shouldReverse = button.parentNode.ariaSort && !readState().reverse;
      // The chart is above the button. Prevent it from shrinking and scroll by its growth, so the button stays fixed.
      const previousTop = button.getBoundingClientRect().top;
      const update = { setting: table.dataset.key, sort: button.value, reverse: shouldReverse ? "1" : "" };
      updateState(update, chart.getBoundingClientRect().height);
      scrollBy(0, button.getBoundingClientRect().top - previousTop);
    });
  }
  for (const button of queryAll(table, "figure button")) {
    button.hidden = false;
    button.addEventListener("click", () => exportScatterPlot(table, button.closest("figure")));
  }
  // Hovering over a row highlights its points, and vice versa.
  table.addEventListener("pointerover", ({ target }) => {
    const id = target.closest("[data-id]")?.dataset.id;
    for (const element of queryAll(table, "[data-id]")) element.classList.toggle("picked", element.dataset.id === id);
  });
}
if (tables.length) {
  tabs.hidden = tables.length < 2;
  form.hidden = chart.hidden = false;
  addEventListener("hashchange", loadView);
  loadView();
}
