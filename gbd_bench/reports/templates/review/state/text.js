// Format numbers and messages, and normalise names.

const numberFormat = new Intl.NumberFormat("en");

export const formatNumber = (number) => numberFormat.format(number);
export const formatPercent = (fraction) => (fraction === null ? "–" : `${Math.round(100 * fraction)}%`);
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Normalise `text` as the table reader does, so that distinct names stay distinct in the next discovery run. */
export function normaliseName(text) {
  const name = text.replace(/[\p{Cc}\u200b\ufeff]/gu, " ").normalize("NFC").trim();
  return /^\p{Nd}+$/u.test(name) ? name.normalize("NFKC") : name;
}

/** Return whether the table reader would reject `name` as a list of labels, such as [1, 2]. */
export const isLabelList = (data, name) => new RegExp(`^(?:${data.labelList})$`).test(name);

export const getImageName = (data, image) => (data.hiddenNames ? `Image ${image + 1}` : data.images.path[image]);

/** Format the result of `Review.countLabelChanges` as a verb phrase. */
export function describeLabelChanges({ addedCount, changedCount, removedCount }) {
  const clauses = [];
  if (addedCount) clauses.push(`labels ${formatCount(addedCount, "image")}`);
  if (changedCount) clauses.push(`changes the label of ${formatCount(changedCount, "image")}`);
  if (removedCount) clauses.push(`takes the label off ${formatCount(removedCount, "image")}`);
  return clauses.join(" and ") || "labels no image";
}
