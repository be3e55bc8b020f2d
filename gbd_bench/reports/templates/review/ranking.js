// Rank images by relevance feedback. discovery/search/ranking.py implements the same ranking.

const RIDGE_PENALTY = 3;
const FULL_WEIGHT_RARITY = 2; // In standard deviations, as is MAX_RARITY.
const MAX_RARITY = 3;
const RARITY_WEIGHT = 0.035;
const RARITY_SCALE = 1000;

export class Ranking {
  /** Decode `SearchIndex.to_page_data()`: `codes` is an int8 matrix [n, d] in base64, and `rarity` has n integers. */
  constructor({ codes, rarity }) {
    const bytes = atob(codes);
    this.codes = new Int8Array(bytes.length);
    for (let i = 0; i < bytes.length; i++) this.codes[i] = bytes.charCodeAt(i);
    this.rarity = Float64Array.from(rarity, (value) => value / RARITY_SCALE);
    this.dimension = bytes.length / rarity.length;
    this.codeNorms = Float64Array.from(rarity, (_, row) => computeNorm(this.getCode(row)) || 1);
  }

  /** Return the `top` rows by descending score that are `eligible` and in neither `like` nor `unlike`. */
  rank({ like = [], unlike = [], top = Infinity, eligible = () => true } = {}) {
    const scores = this.computeScores([...new Set(like)], [...new Set(unlike)]);
    const answeredRows = new Set([...like, ...unlike]);
    const rows = [...scores.keys()].filter((row) => !answeredRows.has(row) && eligible(row));
    return rows.sort((a, b) => scores[b] - scores[a]).slice(0, top);
  }

  /**
   * Score all rows by ridge regression on the examples. Without `positives`, the score is the rarity minus the part
   * that `negatives` explain. Otherwise it is the similarity, plus the rarity weighted by the rarity of `positives`.
   */
  computeScores(positives, negatives) {
    const { dimension, rarity } = this;
    const gram = Array.from({ length: dimension }, () => new Float64Array(dimension));
    const rightHandSide = new Float64Array(dimension);
    for (let i = 0; i < dimension; i++) gram[i][i] = RIDGE_PENALTY;
    const addExample = (row, target) => {
      const direction = Float64Array.from(this.getCode(row), (value) => value / this.codeNorms[row]);
      for (let i = 0; i < dimension; i++) {
        const gramRow = gram[i];
        rightHandSide[i] += target * direction[i];
        for (let j = 0; j < dimension; j++) gramRow[j] += direction[i] * direction[j];
      }
    };
    for (const row of positives) addExample(row, 1);
    for (const row of negatives) addExample(row, positives.length ? 0 : -Math.max(rarity[row], 1));
    const weights = solveLinearSystem(gram, rightHandSide);
    const rarityWeight = positives.length ? computeRarityWeight(positives.map((row) => rarity[row])) : 1;
    const maxRarity = positives.length ? MAX_RARITY : Infinity;
    return this.codeNorms.map((norm, row) => {
      const similarity = computeDotProduct(this.getCode(row), weights) / norm;
      return rarityWeight * Math.min(rarity[row], maxRarity) + similarity;
    });
  }

  getCode(row) {
    return this.codes.subarray(row * this.dimension, (row + 1) * this.dimension);
  }
}

function computeRarityWeight(positiveRarities) {
  const mean = positiveRarities.reduce((sum, value) => sum + value) / positiveRarities.length;
  return RARITY_WEIGHT * Math.min(Math.max(mean / FULL_WEIGHT_RARITY, 0), 1);
}

function computeDotProduct(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
}

const computeNorm = (vector) => Math.sqrt(computeDotProduct(vector, vector));

/** Solve `matrix` x = `vector` in place by Gaussian elimination. A positive definite `matrix` needs no pivoting. */
function solveLinearSystem(matrix, vector) {
  const size = vector.length;
  for (let i = 0; i < size; i++) {
    for (let row = i + 1; row < size; row++) {
      const factor = matrix[row][i] / matrix[i][i];
      for (let j = i; j < size; j++) matrix[row][j] -= factor * matrix[i][j];
      vector[row] -= factor * vector[i];
    }
  }
  for (let i = size - 1; i >= 0; i--) {
    for (let j = i + 1; j < size; j++) vector[i] -= matrix[i][j] * vector[j];
    vector[i] /= matrix[i][i];
  }
  return vector;
}
