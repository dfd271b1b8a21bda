// @ts-check
// Views describe elements, and `render` makes the page match. An element that stays is kept, and with it focus,
// selection and scrolling. Strings only ever become text nodes or attribute values, never markup.

import { printable } from "../logic/format.js";

/** @typedef {{ key?: string | number, style?: Record<string, string>, [name: string]: unknown }} Props */
/** @typedef {{ tag: string, props: Props, children: Child[] }} Tag */
/** @typedef {Tag | string | number | false | null | undefined | Children} Child */
/** @typedef {Array<Child>} Children */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, { place: string, props: Props }>} */
const drawn = new WeakMap();

/**
 * @param {string} tag With its classes, as in `a.button.small`. Never made from data.
 * @param {Props} [props] Attributes, `on…` handlers, and a `key` for an item of a list.
 * @param {Child[]} children
 * @returns {Tag}
 */
export function h(tag, props = {}, ...children) {
  return { tag, props, children };
}

/**
 * @param {Element} root
 * @param {Child[]} children
 */
export function render(root, children) {
  const focused = document.activeElement;
  patchChildren(root, children);
  if (focused instanceof HTMLElement && focused !== document.activeElement && focused !== document.body) {
    // Moving an element drops its focus. If it is gone, the keyboard goes on from the page's start.
    (focused.isConnected ? focused : root.querySelector("main"))?.focus({ preventScroll: true });
  }
}

/**
 * A child that is left out still counts, so its siblings keep their places when it comes and goes.
 * @param {Child[]} children
 * @param {string} prefix
 * @returns {[string, Tag | string][]}
 */
function places(children, prefix) {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return places(child, `${prefix}${index}.`);
    if (child === false || child === null || child === undefined || child === "") return [];
    if (typeof child !== "object") return [[`${prefix}${index}`, printable(String(child))]];
    return [[`${prefix}${child.tag}${child.props.key === undefined ? index : `=${child.props.key}`}`, child]];
  });
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
function patchChildren(parent, children) {
  const wanted = places(children, "");
  const kept = new Set(wanted.map(([place]) => place));
  /** @type {Map<string, ChildNode>} */
  const existing = new Map();
  for (const node of [...parent.childNodes]) {
    const place = drawn.get(node)?.place;
    if (place !== undefined && kept.delete(place)) existing.set(place, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [place, child] of wanted) {
    const node = existing.get(place) ?? create(parent, child);
    existing.delete(place);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof child !== "string") patch(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    drawn.set(node, { place, props: typeof child === "string" ? {} : child.props });
  }
}

/**
 * @param {Element} parent
 * @param {Tag | string} child
 * @returns {ChildNode}
 */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode("");
  const [name = "", ...classes] = child.tag.split(".");
  const isSvg = name === "svg" || parent.namespaceURI === SVG;
  const element = isSvg ? document.createElementNS(SVG, name) : document.createElement(name);
  if (classes.length > 0) element.classList.add(...classes);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {Tag} tag
 */
function patch(element, { props, children }) {
  const before = drawn.get(element)?.props ?? {};
  // First, since a `select` takes only a value that one of its options has.
  patchChildren(element, children);
  for (const name of new Set([...Object.keys(before), ...Object.keys(props)])) {
    const value = props[name];
    if (name === "value" && !(element instanceof HTMLOptionElement)) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
    } else if (name === "key" || value === before[name]) {
      continue;
    } else if (name === "style") {
      for (const [property, text] of Object.entries(props.style ?? {})) element.style.setProperty(property, text);
    } else if (name.startsWith("on")) {
      Reflect.set(element, name, value ?? null);
    } else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, String(value));
    }
  }
}
