// Filter images by name, cohort, status and source.

import { getImageName } from "./text.js";

const normaliseText = (text) => text.normalize("NFC").toLowerCase().replaceAll("\\", "/");

/** Return a predicate on images. An undefined filter matches all. `sourceCodes` is parallel to `data.sources`. */
export function createImageFilter(review, { text = "", cohortId, status, sourceCodes = [] }) {
  const { data } = review;
  const words = normaliseText(text).split(/\s+/).filter(Boolean);
  const hasAllWords = (name) => words.every((word) => name.includes(word));
  return (image) =>
    (cohortId === undefined || review.isMember(image, cohortId)) &&
    (status === undefined || review.getStatus(image) === status) &&
    sourceCodes.every((code, index) => code === undefined || data.sources[index].codes[image] === code) &&
    (!words.length || hasAllWords(normaliseText(getImageName(data, image))));
}
