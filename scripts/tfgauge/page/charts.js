"use strict";
// The kinds of picture on the page. Text only ever enters as text nodes.

const SVG_TAGS = new Set(["svg", "path", "circle", "text", "line"]);

function el(tag, attrs = {}, ...children) {
  const node = SVG_TAGS.has(tag) || tag === "title"
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [key, value] of Object.entries(attrs)) {
    if (key.startsWith("on")) node[key] = value;
    else if (value !== undefined) node.setAttribute(key, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

const short = (n) => String(Number(n.toPrecision(3)));

function scaled(base, units) {
  return (n = 0) => {
    let i = 0;
    for (; n >= base && i < units.length - 1; i++) n /= base;
    return `${short(n)} ${units[i]}`.trim();
  };
}
const count = scaled(1000, ["", "k", "M", "G", "T"]);
const bytes = scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const micros = scaled(1000, ["\u00b5s", "ms", "s"]);
const hue = (index) => `--hue: var(--c${index})`;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => -largest(values.map((v) => -v));

function legend(names) {
  return el("p", { class: "muted" }, names.flatMap((name, i) =>
    name ? [el("span", { class: "key", style: hue(i) }), name] : []));
}

// A tree of scopes. Each node sums the measures of the items under it, and
// takes the hue that most of each measure has.
function scopeTree(items, measures) {
  const make = (name, parent) =>
    ({ name, parent, children: new Map(), sums: {}, hues: {} });
  const root = make("all", null);
  for (const item of items) {
    let node = root;
    for (const part of [null, ...item.path]) {
      if (part !== null) {
        if (!node.children.has(part)) node.children.set(part, make(part, node));
        node = node.children.get(part);
      }
      node.broken ||= item.broken;
      for (const { key } of measures) {
        const hues = (node.hues[key] ||= [0, 0, 0, 0, 0]);
        node.sums[key] = (node.sums[key] || 0) + (item[key] || 0);
        hues[item.hue] += item[key] || 0;
      }
    }
  }
  return root;
}

// Many layers side by side, such as conv2_block1_a, get scopes from the words
// that their names start with: conv2, then conv2_block1.
function grouped(items) {
  const members = new Map();
  const starts = (name) => ["", ...[1, 2].map((n) => name.split("_").slice(0, n).join("_"))];
  const group = (path, i, start) => `${path.slice(0, i).join("/")}/${start}`;
  for (const { path } of items) {
    path.forEach((name, i) => starts(name).forEach((start) => {
      const key = group(path, i, start);
      members.set(key, (members.get(key) || new Set()).add(name));
    }));
  }
  return items.map((item) => ({
    ...item,
    path: item.path.flatMap((name, i) => {
      const sizes = starts(name).map((start) => members.get(group(item.path, i, start)).size);
      const useful = (_, n) => sizes[n - 1] > 12 && sizes[n] > 1 && sizes[n] < sizes[n - 1];
      return [...starts(name).filter(useful).map((start) => `${start}_*`), name];
    }),
  }));
}

// Only boxes wide enough to see are drawn, so any size of model stays quick.
function icicle(items, allMeasures) {
  const root = scopeTree(grouped(items), allMeasures);
  const measures = allMeasures.filter(({ key }) => root.sums[key] > 0);
  if (!measures.length) return el("p", { class: "muted" }, "Nothing to draw.");
  const area = el("div", { class: "icicle" });
  const buttons = el("div", { class: "bar" });
  let measure = measures[0];
  let focus = root;

  function box(node, left, width, row) {
    const value = node.sums[measure.key];
    const share = `${(100 * value / root.sums[measure.key]).toFixed(1)}%`;
    const words = (name) => `${node.broken ? "\u26a0 " : ""}${name} \u00b7 ${measure.format(value)}`;
    const group = node.parent?.name.endsWith("_*") ? node.parent.name.slice(0, -1) : "";
    const text = words((node.name.startsWith(group) && node.name.slice(group.length)) || node.name);
    const hues = node.hues[measure.key];
    area.append(el("button", {
      class: node.broken ? "broken" : undefined,
      title: `${words(node.name)} (${share})`,
      style: `left:${100 * left}%; width:${100 * width}%; top:${34 * row}px; `
        + hue(hues.indexOf(largest(hues))),
      onclick: () => { focus = node; draw(); },
    }, width > 0.035 && text));
    return row;
  }

  function below(node, left, width, row, last) {
    let deepest = box(node, left, width, row);
    for (const child of row < last ? node.children.values() : []) {
      const part = width * child.sums[measure.key] / node.sums[measure.key];
      if (part > 0.002) deepest = Math.max(deepest, below(child, left, part, row + 1, last));
      left += part;
    }
    return deepest;
  }

  function draw() {
    while (!focus.sums[measure.key]) focus = focus.parent;
    buttons.replaceChildren(...(measures.length > 1 ? measures : []).map((m) => el("button", {
      "aria-pressed": m === measure, onclick: () => { measure = m; draw(); },
    }, m.title)));
    area.replaceChildren();
    const above = [];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    above.forEach((node, row) => box(node, 0, 1, row));
    const deepest = below(focus, 0, 1, above.length, above.length + 5);
    area.style.height = `${34 * (deepest + 1)}px`;
  }
  draw();
  return el("div", {}, buttons, area);
}

// The first column is the name, which the search looks in.
function table(rows, columns, what) {
  const MOST = 300;
  const head = el("tr");
  const body = el("tbody");
  const status = el("span", { class: "muted" });
  const search = el("input", {
    type: "search", placeholder: `Search ${what}`, "aria-label": `Search ${what}`, oninput: draw,
  });
  let order = columns.find((column) => column.first) || columns[1];
  let sign = -1;

  function draw() {
    const needle = search.value.toLowerCase();
    const value = (row) => row[order.key] ?? (order.format ? 0 : "");
    const found = rows.filter((row) => String(row.name).toLowerCase().includes(needle));
    found.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
    head.replaceChildren(...columns.map((column) => el("th", {
      "aria-sort": column === order ? (sign < 0 ? "descending" : "ascending") : undefined,
      onclick: () => {
        sign = column === order ? -sign : column.format ? -1 : 1;
        order = column;
        draw();
      },
    }, el("button", {}, column.title))));
    body.replaceChildren(...found.slice(0, MOST).map((row) => el("tr", {},
      columns.map(({ key, format }) => el("td", {}, format ? format(row[key]) : row[key])))));
    status.textContent = `${Math.min(found.length, MOST)} of ${rows.length} ${what}`;
  }
  draw();
  return el("div", {}, el("div", { class: "bar" }, search, status),
    el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), body)));
}

// An axis over these values: its ticks, and a function from value to pixel.
function axis({ values, log }, from, to) {
  const warp = log ? Math.log10 : (v) => v;
  const [least, most] = [warp(smallest(values)), warp(largest(values))];
  const power = 10 ** Math.floor(Math.log10(most / 5 || 1));
  const step = log ? 1 : [1, 2, 5, 10].map((n) => n * power).find((s) => most / s <= 7);
  const low = log ? Math.floor(least) : 0;
  const high = Math.max(low + step, Math.ceil(most * (log ? 1 : 1.04) / step) * step);
  const ticks = [];
  for (let t = low; t <= high + step / 2; t += step) ticks.push(log ? 10 ** t : t);
  return { ticks, at: (v) => from + (to - from) * (warp(v) - low) / (high - low) };
}

// Axes with a grid. marks(x, y) returns what to draw in them.
function plot(across, up, marks) {
  const [width, height, left, bottom] = [1000, 360, 64, 314];
  const x = axis(across, left, width - 24);
  const y = axis(up, bottom, 14);
  const text = (attrs, words) => el("text", { "text-anchor": "middle", ...attrs }, words);
  return el("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${up.title} by ${across.title}` },
    x.ticks.flatMap((t) => [
      el("line", { class: "grid", x1: x.at(t), x2: x.at(t), y1: 14, y2: bottom }),
      text({ x: x.at(t), y: bottom + 17 }, short(t))]),
    y.ticks.flatMap((t) => [
      el("line", { class: "grid", x1: left, x2: width - 24, y1: y.at(t), y2: y.at(t) }),
      text({ x: left - 8, y: y.at(t) + 4, "text-anchor": "end" }, short(t))]),
    text({ x: (left + width) / 2, y: height - 6 }, across.title),
    text({ transform: `translate(14 ${bottom / 2}) rotate(-90)` }, up.title),
    marks(x, y));
}

function dot(cx, cy, r, index, tip) {
  return el("circle", { class: "dot", cx, cy, r, style: hue(index) }, el("title", {}, tip));
}

function caption(x, y, words) {
  const right = x > 600;
  return el("text", {
    class: "label", x: x + (right ? -12 : 12), y: Math.max(12, y - 8), "text-anchor": right ? "end" : "start",
  }, words);
}
