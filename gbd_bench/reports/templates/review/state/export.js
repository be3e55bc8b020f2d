// The CSV export, which `discover --labels` and `prepare --labels` read. Unreviewed predictions have no label.

const PLAIN_INTEGER_PATTERN = /^(0|[1-9]\d{0,10})$/; // A spreadsheet saves these unchanged, so they need no escape.

export function buildLabelsCsv(review) {
  const { data } = review;
  const paths = [...data.images.path, ...data.absent.map((file) => file.path)];
  const columns = [
    ["path", (row) => paths[row]],
    ["label", (row) => review.getLabel(row)],
    ["status", (row) => data.statuses[review.getStatus(row)]],
    ...data.sources.map(({ column, values, codes }) => [column, (row) => values[codes[row]] ?? ""]),
    [data.roundColumn, () => data.round],
  ];
  if (paths.some((_, row) => review.getLabelBeforeRejection(row))) {
    columns.push([data.formerLabelColumn, (row) => review.getLabelBeforeRejection(row)]);
  }
  const needsEscapePattern = new RegExp(data.needsGuard, "i");
  const formatLine = (cells) => `${cells.map((text) => formatCell(text, needsEscapePattern)).join(",")}\n`;
  const lines = data.exportOrder.map((row) => formatLine(columns.map(([, getCell]) => getCell(row))));
  const csv = formatLine(columns.map(([name]) => name)) + lines.join("");
  // Without a byte-order mark, Excel decodes non-ASCII names incorrectly.
  return /\P{ASCII}/u.test(csv) ? `\ufeff${csv}` : csv;
}

// A leading apostrophe stops a spreadsheet from parsing a formula, number or date. The table reader removes it.
function formatCell(text, needsEscapePattern) {
  const escaped = needsEscapePattern.test(text) && !PLAIN_INTEGER_PATTERN.test(text) ? `'${text}` : text;
  return /[",;\t|\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

const updateHash = (hash, value) => (Math.imul(hash ^ value, 0x01000193) + (hash >>> 15)) | 0;
const hashText = (text) => [...text].map((character) => character.codePointAt(0)).reduce(updateHash, 1);

/** Hash the export's labels and statuses without building the CSV. The journal stores the result in the browser. */
export function computeExportHash(review) {
  const nameHashes = review.cohorts.map(({ name }) => hashText(name));
  return review.cohortIds.reduce((hash, cohortId, row) => {
    const label = review.getLabel(row) || review.getLabelBeforeRejection(row);
    return updateHash(updateHash(hash, review.getStatus(row)), label ? nameHashes[cohortId] : 0);
  }, 1);
}
