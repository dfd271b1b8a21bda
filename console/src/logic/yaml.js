// @ts-check
// JSON values as lines of YAML, to be read and compared.

const PLAIN = /^[A-Za-z_/][\w./-]*$/;
const RESERVED = /^(true|false|null|yes|no|on|off|y|n)$/i;

/** @param {string} text */
function scalar(text) {
  return PLAIN.test(text) && !RESERVED.test(text) ? text : JSON.stringify(text);
}

/**
 * @param {unknown} value
 * @returns {string[]}
 */
export function yamlLines(value) {
  /** @type {string[]} */
  const lines = [];
  /**
   * @param {unknown} value
   * @param {string} lead What the value's first line starts with.
   * @param {string} indent What its further lines start with.
   * @param {boolean} afterKey
   */
  const write = (value, lead, indent, afterKey) => {
    if (typeof value === "string" && afterKey && /\n./s.test(value)) {
      lines.push(`${lead}|${value.endsWith("\n") ? "" : "-"}`);
      for (const line of value.replace(/\n$/, "").split("\n")) lines.push(indent + line);
    } else if (value === null || typeof value !== "object" || Object.keys(value).length === 0) {
      lines.push(lead + (typeof value === "string" ? scalar(value) : JSON.stringify(value)));
    } else {
      if (afterKey) lines.push(lead.trimEnd());
      Object.entries(value).forEach(([key, item], index) => {
        const start = index === 0 && !afterKey ? lead : indent;
        const isList = Array.isArray(value);
        write(item, start + (isList ? "- " : `${scalar(key)}: `), `${indent}  `, !isList);
      });
    }
  };
  write(value, "", "", false);
  return lines;
}

/**
 * For each line, the keys that it stands under. A list item goes by its name, if it has one.
 * @param {string[]} lines
 * @returns {(at: number) => string[]}
 */
export function outline(lines) {
  const depths = lines.map((line) => line.search(/\S/));
  const parents = depths.map(() => -1);
  depths.forEach((depth, at) => {
    let parent = at - 1;
    while (parent >= 0 && (depths[parent] ?? 0) >= depth) parent = parents[parent] ?? -1;
    parents[at] = parent;
  });
  return (at) => {
    const path = [];
    for (let line = parents[at] ?? -1; line >= 0; line = parents[line] ?? -1) {
      const [, dash, key] = /^ *(- )?(?:name: )?(.*?):?$/.exec(lines[line] ?? "") ?? [];
      if (key && (!dash || lines[line]?.includes("- name: "))) path.unshift(key);
    }
    return path;
  };
}
