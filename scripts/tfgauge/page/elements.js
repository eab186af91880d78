"use strict";
// Elements, numbers and tables. Text only ever enters the page as text nodes.

const SVG_TAGS = new Set(["svg", "path", "circle", "text", "line", "title"]);

// An element. A child that is false, null or empty is left out.
function element(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) {
      node[key] = value;
    } else if (value !== undefined) {
      node.setAttribute(key, value);
    }
  }
  for (const child of children.flat()) {
    if (child || child === 0) {
      node.append(child);
    }
  }
  return node;
}

function note(...children) {
  return element("p", { class: "muted" }, ...children);
}

// The elements of one part of a section.
function part(title, howToRead, ...content) {
  return [element("h3", {}, title), note(howToRead), ...content];
}

// The style that gives an element one of page.css's five colours.
function hueStyle(index) {
  return `--hue: var(--c${index})`;
}

// A key to the colours, in their order. A name that is falsy is left out.
function legend(names) {
  const entries = [];
  names.forEach((name, index) => {
    if (name) {
      entries.push(element("span", { class: "key", style: hueStyle(index) }));
      entries.push(name);
    }
  });
  return note(entries);
}

// Numbers.

function threeDigits(number) {
  return String(Number(number.toPrecision(3)));
}

function withUnit(number, base, units) {
  let power = 0;
  while (number >= base && power < units.length - 1) {
    number /= base;
    power += 1;
  }
  return `${threeDigits(number)} ${units[power]}`.trim();
}

function showCount(number = 0) {
  return withUnit(number, 1000, ["", "k", "M", "G", "T"]);
}

function showBytes(number = 0) {
  return withUnit(number, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

function showMicros(number = 0) {
  return withUnit(number, 1000, ["\u00b5s", "ms", "s"]);
}

// Math.max(...values) would overflow the stack on a large model.
function largest(values) {
  return values.reduce((a, b) => Math.max(a, b), -Infinity);
}

function smallest(values) {
  return values.reduce((a, b) => Math.min(a, b), Infinity);
}

function distinct(values) {
  return [...new Set(values)];
}

// Tables.

const MOST_TABLE_ROWS = 300;

function ascending(a, b) {
  if (a === b) {
    return 0;
  }
  return a < b ? -1 : 1;
}

// A table to sort, and to search by name. A column has a key, a title, and a
// format if it holds numbers. `what` says what the rows are.
function table(rows, columns, what) {
  const head = element("tr");
  const body = element("tbody");
  const status = element("span", { class: "muted" });
  const search = element("input", {
    type: "search",
    placeholder: `Search ${what}`,
    "aria-label": `Search ${what}`,
    oninput: draw,
  });
  let sortColumn = columns.find((column) => column.sortFirst) || columns[1];
  let descending = true;

  function sortBy(column) {
    descending = column === sortColumn ? !descending : Boolean(column.format);
    sortColumn = column;
    draw();
  }

  function heading(column) {
    const direction = descending ? "descending" : "ascending";
    const attributes = {
      "aria-sort": column === sortColumn ? direction : undefined,
      onclick: () => sortBy(column),
    };
    return element("th", attributes, element("button", {}, column.title));
  }

  function tableRow(row) {
    const cells = columns.map(({ key, format }) =>
      element("td", {}, format ? format(row[key]) : row[key]),
    );
    return element("tr", {}, cells);
  }

  function draw() {
    const wanted = search.value.toLowerCase();
    const found = rows.filter((row) =>
      String(row.name).toLowerCase().includes(wanted),
    );
    const blank = sortColumn.format ? 0 : "";
    const valueOf = (row) => row[sortColumn.key] ?? blank;
    const sign = descending ? -1 : 1;
    found.sort((a, b) => sign * ascending(valueOf(a), valueOf(b)));
    const shown = found.slice(0, MOST_TABLE_ROWS);
    head.replaceChildren(...columns.map(heading));
    body.replaceChildren(...shown.map(tableRow));
    status.textContent = `${shown.length} of ${rows.length} ${what}`;
  }

  draw();
  const grid = element("table", {}, element("thead", {}, head), body);
  return element(
    "div",
    {},
    element("div", { class: "bar" }, search, status),
    element("div", { class: "scroll" }, grid),
  );
}
