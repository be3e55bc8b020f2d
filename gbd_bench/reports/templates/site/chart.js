// Build the chart's data from a table's visible rows, and render it as HTML. export.js renders the same data as SVG.
/* global queryAll, getHeaders, getName, getValue, hasFlag */
/* exported FLAG_LABELS, buildChartData, renderChart */
const FLAG_LABELS = { single: "1 seed", collapsed: "collapsed" };

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Return five ticks from 0 to at least `maxValue`, with a round step.
function computeTicks(maxValue) {
  const magnitude = 10 ** Math.floor(Math.log10((maxValue || 1) / 4));
  const step = magnitude * [1, 2, 2.5, 5, 10].find((factor) => 4 * factor * magnitude >= maxValue);
  return [0, 1, 2, 3, 4].map((index) => index * step);
}

// Format `value` with an SI prefix, as in "2.5 GB". The chart's title states the unit of a percentage.
function formatTick(value, unit) {
  const exponent = Math.min(3, Math.floor(Math.log10(Math.max(1, value)) / 3));
  const suffix = ["", "k", "M", "G"][exponent] + (unit === "%" ? "" : unit);
  return `${Number((value / 1000 ** exponent).toPrecision(3))} ${suffix}`.trim();
}

function readPoint(row, column, valueColumns) {
  const cell = row.cells[column];
  const flags = Object.keys(FLAG_LABELS).filter((flag) => hasFlag(cell, flag));
  return {
    name: getName(row),
    colour: row.cells[0].style.getPropertyValue("--tone") || "#7a8591",
    value: getValue(row, column),
    margin: Number(cell.dataset.margin ?? NaN),
    flags,
    marker: flags.at(-1) ?? (row.matches(".entry") ? "mean" : "reference"),
    texts: valueColumns.map((index) => row.cells[index].firstChild?.textContent ?? ""),
  };
}

// Return the [marker, text] pairs that explain `points`.
function buildLegend(points) {
  const findPoints = (marker) => points.filter((point) => point.marker === marker);
  const hasInterval = (marker) => findPoints(marker).some((point) => point.interval);
  const sampleName = "images (patients, where a split names them)";
  return Object.entries({
    mean: hasInterval("mean") ? `Mean, with its 95% interval over seeds and ${sampleName}` : "Mean over seeds",
    single: hasInterval("single")
      ? `One seed: the 95% interval covers only the ${sampleName}`
      : "One seed: its variation is unknown, so it has no interval",
    collapsed: "Collapsed run: unreliable, and not ranked",
    reference: "Reference: the score of discovering nothing",
  }).filter(([marker]) => findPoints(marker).length > 0);
}

// Return the chart of `column`. Beside the plot it lists that column's values and the headline metrics.
function buildChartData(table, column) {
  const headers = getHeaders(table);
  const { dataset, textContent: metricTitle } = headers[column];
  const valueHeaders = headers.filter(
    (header, index) => header.dataset.column === dataset.column && (index === column || hasFlag(header, "headline")),
  );
  const valueColumns = valueHeaders.map((header) => header.cellIndex);
  const isPlotted = (row) => !row.hidden && row.cells[column].matches("[data-value]:not(.excluded)");
  const groups = queryAll(table, "tbody, tfoot")
    .map((body) => ({
      title: body.matches("tfoot") ? "Without discovery" : (body.dataset.track ?? "Mixed conditions"),
      points: [...body.rows]
        .filter((row) => !row.matches(".track") && isPlotted(row))
        .map((row) => readPoint(row, column, valueColumns)),
    }))
    .filter(({ points }) => points.length > 0);
  const points = groups.flatMap((group) => group.points);
  const upperBounds = points.map(({ value, margin }) => value + (margin || 0));
  const ticks = computeTicks(dataset.unit === "%" ? 100 : Math.max(0, ...upperBounds));
  // One seed's interval omits the variance over seeds. Beside complete intervals, it would be the narrowest.
  const hasSeveralSeeds = points.some(({ flags, margin }) => !flags.includes("single") && margin > 0);
  for (const point of points) {
    const { value, margin, flags } = point;
    if (isNaN(margin) || (hasSeveralSeeds && flags.includes("single"))) continue;
    point.interval = [Math.max(0, value - margin), Math.min(ticks.at(-1), value + margin)];
  }
  const group = queryAll(table, ".group").find((element) => element.dataset.column === dataset.column);
  return {
    title: `${group.textContent}: ${metricTitle}${dataset.unit === "%" ? " (%)" : ""}`,
    tableTitle: table.querySelector("h2").textContent,
    fileName: `${table.dataset.key}-${dataset.column}-${dataset.metric}.svg`,
    metrics: valueHeaders.map((header) => ({
      key: header.dataset.metric,
      title: header.textContent,
      isPlotted: header === headers[column],
    })),
    groups,
    ticks,
    tickLabels: ticks.map((tick) => formatTick(tick, dataset.unit)),
    legend: buildLegend(points),
  };
}

function renderChart(chart, { title, metrics, groups, ticks, tickLabels, legend }) {
  const formatPosition = (value) => `${(100 * value) / ticks.at(-1)}%`;
  const renderValues = (tag, texts) =>
    metrics.map(({ key, isPlotted }, index) => createElement(tag, `num ${isPlotted ? "plotted" : key}`, texts[index]));
  const renderPoint = ({ name, colour, value, interval, flags, marker, texts }) => {
    const [low, high] = interval ?? [value, value];
    const line = createElement("span", "interval");
    line.dataset.marker = marker;
    const properties = { tone: colour, low: formatPosition(low), at: formatPosition(value), high: formatPosition(high) };
    for (const [key, text] of Object.entries(properties)) line.style.setProperty(`--${key}`, text);
    line.title = interval ? `${low.toFixed(1)} to ${high.toFixed(1)}` : "No interval";
    const badges = flags.flatMap((flag) => [" ", createElement("span", `badge ${flag}`, FLAG_LABELS[flag])]);
    const label = createElement("span", "", createElement("span", "name", name), ...badges);
    return createElement("div", "point", label, line, ...renderValues("span", texts));
  };
  const rows = groups.flatMap(({ title: heading, points }) => [
    createElement("small", "heading", heading),
    ...points.map(renderPoint),
  ]);
  const axis = createElement("span", "axis", ...tickLabels.map((label) => createElement("small", "", label)));
  const titles = renderValues("small", metrics.map((metric) => metric.title));
  const header = createElement("div", "titles", createElement("span", ""), ...titles);
  const footer = createElement("div", "", createElement("span", ""), axis);
  const bars = chart.querySelector(".bars");
  bars.replaceChildren(...(rows.length ? [header, ...rows, footer] : []));
  bars.style.setProperty("--metric-count", metrics.length);
  const legendItems = legend.map(([marker, text]) => {
    const item = createElement("span", "", text);
    item.dataset.marker = marker;
    return item;
  });
  chart.querySelector("figcaption").replaceChildren(...(rows.length ? legendItems : ["No result to plot."]));
  chart.querySelector("h2").textContent = title;
  chart.querySelector("button").disabled = rows.length === 0;
}
