// The immutable state of a search with relevance feedback. Answers affect only the ranking and never label an image.

const PAGE_SIZE = 10;
const METHOD_BY_KIND = { seek: "startSearch", answer: "setAnswer", dismiss: "dismissImage", turn: "submitPage" };

export const isSearchDecision = ({ kind }) => Object.hasOwn(METHOD_BY_KIND, kind);

export class Search {
  /** The ranking uses `positives` and `negatives`. `pendingAnswers` maps images of the current page to booleans. */
  constructor(positives = [], negatives = [], pendingAnswers = new Map()) {
    Object.assign(this, { positives, negatives, pendingAnswers });
  }

  /** Return the state after `decision`. */
  applyDecision(decision) {
    return this[METHOD_BY_KIND[decision.kind]](decision);
  }

  get allPositives() {
    return [...this.positives, ...this.getPendingImages(true)];
  }

  getPendingImages(answer) {
    return [...this.pendingAnswers.keys()].filter((image) => this.pendingAnswers.get(image) === answer);
  }

  /** Return the images to show. An image with a pending answer stays eligible, regardless of `isEligible`. */
  selectPage(ranking, isEligible) {
    const eligible = (image) => this.pendingAnswers.has(image) || isEligible(image);
    return ranking.rank({ like: this.positives, unlike: this.negatives, top: PAGE_SIZE, eligible });
  }

  startSearch({ like: positives }) {
    return new Search(positives);
  }

  /** `yes` is true, false, or null to clear the answer. */
  setAnswer({ image, yes: answer }) {
    const pendingAnswers = new Map(this.pendingAnswers).set(image, answer);
    if (answer === null) pendingAnswers.delete(image);
    return new Search(this.positives, this.negatives, pendingAnswers);
  }

  /** Change a positive answer on the current or a previous page to a negative one. */
  dismissImage({ image }) {
    if (this.pendingAnswers.has(image)) return this.setAnswer({ image, yes: false });
    const positives = this.positives.filter((positive) => positive !== image);
    return new Search(positives, [...this.negatives, image], this.pendingAnswers);
  }

  /** Commit the pending answers. A `shown` image without an answer counts as negative. */
  submitPage({ shown: pageImages }) {
    const nonPositives = pageImages.filter((image) => !this.pendingAnswers.get(image));
    const newNegatives = new Set([...this.getPendingImages(false), ...nonPositives]);
    return new Search(this.allPositives, [...this.negatives, ...newNegatives]);
  }
}
