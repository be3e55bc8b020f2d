// Export figures as standalone SVG files with their legends. They use no CSS, so that vector editors can open them.
/* global queryAll, FLAG_LABELS */
/* exported exportChart, exportScatterPlot */
const SVG_COLOURS = { text: "#1a222c", muted: "#5b6673", grid: "#e0e4e9" };
const SVG_FONT = { "font-family": "Helvetica, Arial, sans-serif", "font-size": 13 };
const LINE_HEIGHT = 22;
const MARGIN = 16;
const canvasContext = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createText = (text, x, y, attributes = {}) => createSvgElement("text", { x, y: y + 4, ...attributes }, text);

function measureMaxWidth(texts) {
  canvasContext.font = `bold ${SVG_FONT["font-size"]}px ${SVG_FONT["font-family"]}`;
  return Math.ceil(Math.max(0, ...texts.map((text) => canvasContext.measureText(text).width)));
}

// Convert a CSS colour to sRGB hexadecimal notation, since SVG 1.1 has no oklch().
function convertToHex(colour) {
  canvasContext.fillStyle = colour;
  canvasContext.fillRect(0, 0, 1, 1);
  const channels = [...canvasContext.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  return `#${channels.map((channel) => channel.toString(16).padStart(2, "0")).join("")}`;
}

function createMarker(marker, x, y, colour) {
  const paths = { collapsed: "m-4 -4l8 8m0 -8l-8 8", reference: "m0 -5l5 5l-5 5l-5 -5z" };
  const style = { fill: marker === "single" ? "#fff" : colour, stroke: colour, "stroke-width": 2 };
  return marker in paths
    ? createSvgElement("path", { d: `M${x} ${y}${paths[marker]}`, ...style })
    : createSvgElement("circle", { cx: x, cy: y, r: 4, ...style });
}

// Download `elements`, which fill `width` by `height`, between a title and a legend of [marker, text, colour] items.
function downloadFigure({ fileName, title, elements, width, height, legend }) {
  const legendElements = legend.flatMap(([marker, text, colour = SVG_COLOURS.muted], index) => {
    const y = height + (index + 1) * LINE_HEIGHT;
    return [createMarker(marker, 5, y, convertToHex(colour)), createText(text, 18, y, { fill: SVG_COLOURS.muted })];
  });
  const size = {
    width: Math.max(width, 18 + measureMaxWidth([title, ...legend.map(([, text]) => text)])) + 2 * MARGIN,
    height: height + (legend.length + 1.5) * LINE_HEIGHT + 2 * MARGIN,
  };
  const svg = createSvgElement(
    "svg",
    { ...size, viewBox: `0 0 ${size.width} ${size.height}`, ...SVG_FONT, fill: SVG_COLOURS.text },
    createSvgElement("rect", { ...size, fill: "#fff" }),
    createText(title, MARGIN, MARGIN + 4, { "font-weight": "bold" }),
    createSvgElement(
      "g",
      { transform: `translate(${MARGIN} ${MARGIN + LINE_HEIGHT})` },
      ...elements,
      createSvgElement("g", { id: "legend" }, ...legendElements),
    ),
  );
  const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

// Export the result of `buildChartData`.
function exportChart({ title, tableTitle, fileName, metrics, groups, ticks, tickLabels, legend }) {
  const formatLabel = ({ name, flags }) => [name, ...flags.map((flag) => `(${FLAG_LABELS[flag]})`)].join(" ");
  const points = groups.flatMap((group) => group.points);
  const plotLeft = measureMaxWidth([...points.map(formatLabel), ...groups.map((group) => group.title)]) + MARGIN;
  const computeX = (value) => plotLeft + (400 * value) / ticks.at(-1);
  let width = computeX(ticks.at(-1)) + MARGIN;
  const rightEdges = metrics.map(
    (metric, index) => (width += measureMaxWidth([metric.title, ...points.map(({ texts }) => texts[index])]) + MARGIN),
  );
  const createValues = (texts, y) =>
    metrics.map(({ isPlotted }, index) => {
      const style = isPlotted ? { "font-weight": "bold" } : { fill: SVG_COLOURS.muted };
      return createText(texts[index], rightEdges[index], y, { "text-anchor": "end", ...style });
    });
  let y = LINE_HEIGHT / 2;
  const height = (1 + groups.length + points.length) * LINE_HEIGHT;
  const elements = ticks.flatMap((tick, index) => [
    createSvgElement("path", { d: `M${computeX(tick)} ${LINE_HEIGHT}V${height}`, stroke: SVG_COLOURS.grid }),
    createText(tickLabels[index], computeX(tick), y, { "text-anchor": "middle", fill: SVG_COLOURS.muted }),
  ]);
  elements.push(...createValues(metrics.map((metric) => metric.title), y));
  for (const group of groups) {
    elements.push(createText(group.title, 0, (y += LINE_HEIGHT), { "font-weight": "bold", fill: SVG_COLOURS.muted }));
    for (const point of group.points) {
      const colour = convertToHex(point.colour);
      elements.push(createText(formatLabel(point), 0, (y += LINE_HEIGHT)), ...createValues(point.texts, y));
      if (point.interval) {
        const [x1, x2] = point.interval.map(computeX);
        elements.push(createSvgElement("line", { x1, x2, y1: y, y2: y, stroke: colour, "stroke-width": 2 }));
      }
      elements.push(createMarker(point.marker, computeX(point.value), y, colour));
    }
  }
  downloadFigure({ fileName, title: `${tableTitle}. ${title}`, elements, width, height, legend });
}

// Export the visible points of a `figure` of Old against New.
function exportScatterPlot(table, figure) {
  const size = 420;
  const plot = figure.querySelector("svg");
  const attributes = { viewBox: plot.getAttribute("viewBox"), width: size, height: size, "font-size": 3.8 };
  const axes = queryAll(plot, ":scope > :is(path, text)").map((element) => element.cloneNode(true));
  for (const line of axes.filter((element) => element.matches("path"))) {
    line.setAttribute("stroke", SVG_COLOURS.grid);
    line.setAttribute("stroke-width", 0.3);
  }
  const legend = [];
  const markers = queryAll(plot, "a:not([hidden]) > [data-marker]").map((point) => {
    const { marker, label, x, y } = point.dataset;
    const colour = convertToHex(point.parentNode.style.getPropertyValue("--tone"));
    legend.push([marker, label, colour]);
    return createSvgElement("g", { transform: `translate(${x} ${y}) scale(.35)` }, createMarker(marker, 0, 0, colour));
  });
  downloadFigure({
    fileName: `${table.dataset.key}-${figure.dataset.column}-old-new.svg`,
    title: `${table.querySelector("h2").textContent}. ${plot.ariaLabel}`,
    elements: [createSvgElement("svg", attributes, ...axes, ...markers)],
    width: size,
    height: size,
    legend,
  });
}
