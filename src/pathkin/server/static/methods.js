// The retrieval methods, as /api/info describes them.

const ACCENT_COUNT = 4; // The number of `--color-N` variables in base.css.

/** Return all methods, each with the index of its accent color. */
export function getMethods(modelInfo) {
  return modelInfo.methods.map((method, index) => ({ ...method, accent: index % ACCENT_COUNT }));
}

/** Return the recommendation methods that the model supports, in order of preference. */
export function getRecommendMethods(modelInfo) {
  return getMethods(modelInfo).filter(
    (method) => method.available && method.queries.includes("recommend"),
  );
}
