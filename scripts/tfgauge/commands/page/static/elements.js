"use strict";
// Elements and numbers. Text only ever enters the page as text nodes.

const SVG_TAGS = new Set([
  "svg",
  "path",
  "circle",
  "text",
  "line",
  "rect",
  "title",
]);
const HUES = 7; // in page.css
const OTHER_HUE = 4; // its grey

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
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) {
      node.append(child);
    }
  }
  return node;
}

function note(...children) {
  return element("p", { class: "muted" }, ...children);
}

// What a section opens with. The first sentence stands out.
function answerOf([first, ...others], hasFailed = false) {
  const attributes = { class: hasFailed ? "answer failed" : "answer" };
  return element(
    "p",
    attributes,
    element("b", {}, first),
    " ",
    others.join(" "),
  );
}

// The elements of one part of a section.
function part(title, howToRead, ...content) {
  return [element("h3", {}, title), note(howToRead), ...content];
}

// A line that says what was last tapped or focused: a finger cannot hover.
function readout() {
  return element("p", { class: "readout", "aria-live": "polite" });
}

// Buttons of which one is pressed. They stay in place, and so keep the focus.
function chooser(choices, onChoice) {
  const buttons = choices.map((choice, place) => {
    const attributes = {
      "aria-pressed": place === 0,
      onclick: () => {
        buttons.forEach((button, other) =>
          button.setAttribute("aria-pressed", other === place),
        );
        onChoice(choice);
      },
    };
    return element("button", attributes, choice.title);
  });
  return choices.length > 1 && element("div", { class: "bar" }, buttons);
}

// The style that gives an element one of page.css's colours.
function hueStyle(index) {
  return `--hue: var(--c${index % HUES})`;
}

// A key to the colours, in their order. A name that is falsy is left out.
function legend(names) {
  const entries = [];
  names.forEach((name, index) => {
    if (name) {
      const key = element("span", { class: "key", style: hueStyle(index) });
      entries.push(element("span", { class: "entry" }, key, name));
    }
  });
  return note(entries);
}

// The width in pixels that a picture has.
function pageWidth() {
  return document.querySelector("h1").clientWidth;
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";

// In pixels, of a label in a picture.
function textWidth(text) {
  return ruler.measureText(text).width;
}

// Draws now, and again whenever that width changes.
function onNewWidth(draw) {
  let width = pageWidth();
  draw();
  addEventListener("resize", () => {
    if (pageWidth() !== width) {
      width = pageWidth();
      draw();
    }
  });
}

// Numbers.

function threeDigits(number) {
  return String(Number(number.toPrecision(3)));
}

function withUnit(number, base, units) {
  let power = 0;
  while (Math.round(number) >= base && power < units.length - 1) {
    number /= base;
    power += 1;
  }
  const digits = number >= 999.5 ? Math.round(number) : threeDigits(number);
  return `${digits} ${units[power]}`.trim();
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

function showMs(number) {
  return showMicros(1000 * number);
}

function showPercent(fraction = 0) {
  if (fraction > 0 && fraction < 0.0001) {
    return "under 0.01%";
  }
  // Nearly all must not be rounded to all.
  if (fraction > 0.999 && fraction < 1 - 1e-12) {
    return `${Math.floor(10000 * fraction) / 100}%`;
  }
  return `${threeDigits(100 * fraction)}%`;
}

// A number that may be missing.
function showOrDash(format) {
  return (number) => (typeof number === "number" ? format(number) : "-");
}

function sum(values) {
  return values.reduce((a, b) => a + b, 0);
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
