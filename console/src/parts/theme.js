// @ts-check
// Light or dark: as the system has it, unless chosen here.

import { h } from "../core/dom.js";

const KEY = "chancery.theme";
const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

export function themeChoice() {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => {
    localStorage.setItem(KEY, target.value);
    restoreTheme();
  };
  const options = ["System", "Light", "Dark"].map((it) => h("option", { value: it.toLowerCase() }, it));
  return h("select", { "aria-label": "Theme", value: root.dataset.theme, onchange }, options);
}
