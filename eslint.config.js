import js from "@eslint/js";
import globals from "globals";

const TEMPLATE_DIRECTORY = "gbd_bench/reports/templates";
const STATE_MODULES = [`${TEMPLATE_DIRECTORY}/review/state/*.js`, `${TEMPLATE_DIRECTORY}/review/ranking.js`];

export default [
  { ignores: [".venv", "build", "site"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" } },
  {
    // State modules use neither browser globals nor views, so that they run unchanged in Node.js.
    files: STATE_MODULES,
    languageOptions: { globals: { atob: "readonly", structuredClone: "readonly" } },
    rules: { "no-restricted-imports": ["error", { patterns: ["**/views/*"] }] },
  },
  {
    files: [`${TEMPLATE_DIRECTORY}/**/*.js`],
    ignores: STATE_MODULES,
    languageOptions: { globals: globals.browser },
    rules: {
      // Names from a user's table must never be parsed as HTML.
      "no-restricted-properties": ["error", { property: "innerHTML" }, { property: "insertAdjacentHTML" }],
    },
  },
  // The site's index.html concatenates these into one scope. Each declares the names that it shares.
  { files: [`${TEMPLATE_DIRECTORY}/site/*.js`], languageOptions: { sourceType: "script" } },
  { files: ["tests/**/*.js"], languageOptions: { globals: globals.node } },
];
