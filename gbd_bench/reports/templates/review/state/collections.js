// Sorting, grouping and counting.

/** Return the indices of `values` by descending value. Ties keep their order. */
export const argsortDescending = (values) => Array.from(values.keys()).sort((a, b) => values[b] - values[a] || a - b);

export function groupByKey(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

export function countValues(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

/** Return the first `[value, count]` entry of `counts` with the highest count. */
export const findMostCommon = (counts) => [...counts].reduce((best, entry) => (entry[1] > best[1] ? entry : best));
