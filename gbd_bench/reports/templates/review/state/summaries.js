// Per-cohort statistics for the cards. The page computes them, so that they reflect merges and splits.

import { argsortDescending, countValues, findMostCommon, groupByKey } from "./collections.js";
import { LABELLED } from "./review.js";
import { formatCount, formatPercent } from "./text.js";

const MIN_IMAGES_FOR_WARNING = 3;

/**
 * A `Cohort` of review.js with these additional properties.
 *
 * @typedef {object} CohortSummary
 * @property {number[]} members The images that are not rejected, by descending typicality.
 * @property {number[]} borderlineImages The unchecked members, by ascending confidence.
 * @property {number} labelledCount The number of individually labelled members.
 * @property {?number} cohesion
 * @property {?Cohort} nearestKnownClass
 * @property {boolean} isSourceChecked Whether enough members have a source value for the confounding check.
 * @property {string[]} warnings
 */

const getNeighbourCount = ({ images }) => images.similar.length / images.cohort.length;

export function getNeighbours(data, image) {
  const neighbourCount = getNeighbourCount(data);
  return data.images.similar.slice(image * neighbourCount, (image + 1) * neighbourCount);
}

/** Return all images by ascending confidence, with ties by ascending typicality. */
export function sortByConfidence({ images }) {
  return argsortDescending(images.confidence.map((confidence, image) => -confidence - images.typical[image] / 1e4));
}

/** Return a `CohortSummary` for each non-empty cohort. Novel cohorts come first, and those of a split are adjacent. */
export function summariseCohorts(review, confidenceOrder) {
  const isIncluded = (image) => !review.isRejected(image);
  const getCohortId = (image) => review.cohortIds[image];
  const borderlineByCohort = groupByKey(confidenceOrder.filter((image) => review.isUnchecked(image)), getCohortId);
  const sources = review.data.sources.filter((source) => source.groups);
  const totalCounts = sources.map(({ codes }) => countValues(codes.filter((_, image) => isIncluded(image))));
  const getSortKey = ({ parentId }) => (review.cohorts[parentId].isKnown ? parentId + review.cohorts.length : parentId);
  return [...groupByKey(review.typicalityOrder.filter(isIncluded), getCohortId)]
    .map(([id, members]) => ({
      ...review.cohorts[id],
      members,
      borderlineImages: borderlineByCohort.get(id) ?? [],
      labelledCount: members.filter((image) => review.getStatus(image) === LABELLED).length,
      cohesion: computeCohesion(review, members, id),
      nearestKnownClass: findNearestKnownClass(review, members, id),
      isSourceChecked: sources.some(
        ({ codes }) => members.filter((image) => codes[image] >= 0).length >= MIN_IMAGES_FOR_WARNING,
      ),
      warnings: sources.map((source, index) => checkConfounding(source, totalCounts[index], members)).filter(Boolean),
    }))
    .sort((a, b) => getSortKey(a) - getSortKey(b) || a.id - b.id);
}

/** Return `cohorts` by the descending number of nearest neighbours of `images` that they contain. */
export function sortBySimilarity(review, cohorts, images) {
  const neighbours = images.flatMap((image) => getNeighbours(review.data, image));
  const votes = countValues(neighbours.map((image) => review.cohortIds[image]));
  return cohorts.toSorted((a, b) => (votes.get(b.id) ?? 0) - (votes.get(a.id) ?? 0));
}

/** Return the fraction of the members' neighbours that are in the cohort, using at most `members.length - 1` each. */
function computeCohesion(review, members, cohortId) {
  const neighbours = review.data.images.similar;
  const stride = getNeighbourCount(review.data);
  const neighbourCount = Math.min(stride, members.length - 1);
  let insideCount = 0;
  for (const image of members) {
    for (let rank = 0; rank < neighbourCount; rank++) {
      if (review.cohortIds[neighbours[image * stride + rank]] === cohortId) insideCount++;
    }
  }
  return neighbourCount ? insideCount / (neighbourCount * members.length) : null;
}

function findNearestKnownClass(review, members, cohortId) {
  const classIds = members.map((image) => review.data.images.nearest[image]).filter((id) => id >= 0);
  const votes = countValues(classIds.map((id) => review.resolveMerges(id).id).filter((id) => id !== cohortId));
  return votes.size ? review.cohorts[findMostCommon(votes)[0]] : null;
}

// A negative code is a missing value.
const countNonMissing = (counts) => [...counts].reduce((sum, [code, count]) => sum + (code >= 0 ? count : 0), 0);

/** Return a warning if one value of `source` covers most `members` and far fewer of the other images, or else null. */
function checkConfounding(source, totalCounts, members) {
  const memberCounts = countValues(members.map((image) => source.codes[image]));
  const insideCount = countNonMissing(memberCounts);
  const outsideCount = countNonMissing(totalCounts) - insideCount;
  if (!insideCount) return null;
  memberCounts.delete(-1);
  const [code, count] = findMostCommon(memberCounts);
  const insideFraction = count / insideCount;
  const outsideFraction = (totalCounts.get(code) - count) / (outsideCount || 1);
  if (count < MIN_IMAGES_FOR_WARNING || insideFraction <= 0.5 || insideFraction - outsideFraction < 0.25) return null;
  const scope = insideCount < members.length ? ` of the ${formatCount(insideCount, "image")} that state it` : "";
  const comparison = outsideCount ? `, against ${formatPercent(outsideFraction)} elsewhere` : "";
  return `Mostly one ${source.column} (${source.values[code]}): ${formatPercent(insideFraction)}${scope}${comparison}.`;
}
