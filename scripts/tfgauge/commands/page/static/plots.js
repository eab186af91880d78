// Plots with two axes, in SVG. An axis is described by its `title`, the
// `values` that it must span, and whether it is `log` or has only `whole` numbers.
// It may have its own way to `show` them.
// A plot is drawn at the size that it is shown, so its text never shrinks.

const PLOT = { height: 340, left: 58, margin: 20, top: 14, bottom: 294 };
const LETTER_WIDTH = 6.9; // pixels, about
const CAPTION_STEPS = [-8, 18, -24, 34, -40, 50, -56, 66, 82, 98, 114, 130];
const TICK_ROOM = 56; // the least between two labels on the lower axis

// Whole powers of ten around the values, as their exponents.
function logRange(values) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.ceil(Math.log10(largest(values)));
  return { low, high: Math.max(low + 1, high), step: 1 };
}

// From 0 to a little past the values, in at most seven round steps.
function linearRange(values, whole) {
  const most = largest(values);
  const power = 10 ** Math.floor(Math.log10(most / 5 || 1));
  const roundSteps = [1, 2, 5, 10].map((factor) => factor * power);
  const fitting = roundSteps.find((candidate) => most / candidate <= 7);
  const step = whole ? Math.max(1, fitting) : fitting;
  const high = Math.ceil((most * 1.04) / step) * step;
  return { low: 0, high: Math.max(step, high), step };
}

// An axis's ticks, and at(), which takes a value to its pixel.
function makeAxis({ values, log, whole }, firstPixel, lastPixel) {
  const { low, high, step } = log
    ? logRange(values)
    : linearRange(values, whole);
  const ticks = [];
  for (let tick = low; tick <= high + step / 2; tick += step) {
    ticks.push(log ? 10 ** tick : tick);
  }
  function at(value) {
    const position = log ? Math.log10(value) : value;
    return (
      firstPixel + ((lastPixel - firstPixel) * (position - low)) / (high - low)
    );
  }
  return { ticks, at };
}

function plotText(attributes, words) {
  return element("text", { "text-anchor": "middle", ...attributes }, words);
}

function gridLine(x1, x2, y1, y2) {
  return element("line", { class: "grid", x1, x2, y1, y2 });
}

function drawFrame(across, up, x, y, width) {
  const { height, left, margin, top, bottom } = PLOT;
  const frame = [];
  const show = across.show ?? showCount;
  const spacing = x.at(x.ticks[1]) - x.at(x.ticks[0]);
  const every = Math.ceil(TICK_ROOM / spacing);
  x.ticks.forEach((tick, place) => {
    const pixel = x.at(tick);
    frame.push(gridLine(pixel, pixel, top, bottom));
    if (place % every === 0) {
      frame.push(plotText({ x: pixel, y: bottom + 17 }, show(tick)));
    }
  });
  for (const tick of y.ticks) {
    const pixel = y.at(tick);
    const place = { x: left - 6, y: pixel + 4, "text-anchor": "end" };
    frame.push(gridLine(left, width - margin, pixel, pixel));
    frame.push(plotText(place, showCount(tick)));
  }
  const upright = `translate(11 ${bottom / 2}) rotate(-90)`;
  frame.push(plotText({ x: (left + width) / 2, y: height - 6 }, across.title));
  frame.push(plotText({ transform: upright }, up.title));
  return frame;
}

// A tap need not hit a dot: the nearest one is meant.
function focusNearestDot(svg, event) {
  const distance = (dot) => {
    const { x, y, width, height } = dot.getBoundingClientRect();
    return Math.hypot(
      x + width / 2 - event.clientX,
      y + height / 2 - event.clientY,
    );
  };
  const dots = [...svg.querySelectorAll(".dot")];
  dots.sort((a, b) => distance(a) - distance(b));
  dots[0]?.focus({ preventScroll: true });
}

// Axes with a grid. drawMarks(x, y, caption) returns what to draw in them.
function plot(across, up, drawMarks) {
  const svg = element("svg", {
    role: "group",
    "aria-label": `${up.title} by ${across.title}`,
    onclick: (event) => focusNearestDot(svg, event),
  });
  const line = readout();
  onNewWidth(() => {
    const width = pageWidth();
    const x = makeAxis(across, PLOT.left, width - PLOT.margin);
    const y = makeAxis(up, PLOT.bottom, PLOT.top);
    const marks = drawMarks(x, y, captioner(width)).flat().filter(Boolean);
    svg.setAttribute("viewBox", `0 0 ${width} ${PLOT.height}`);
    svg.replaceChildren(...drawFrame(across, up, x, y, width), ...marks);
    for (const mark of svg.querySelectorAll(".dot")) {
      mark.onfocus = () => (line.textContent = mark.textContent);
      line.textContent = "Choose a dot to read it.";
    }
  });
  return element("div", {}, svg, line);
}

function dot(cx, cy, r, hue, words) {
  const style = hueStyle(hue);
  const attributes = { class: "dot", cx, cy, r, style, tabindex: 0 };
  return element("circle", attributes, element("title", {}, words));
}

function polyline(points, hue) {
  const d = `M${points.map((point) => point.join(" ")).join("L")}`;
  return element("path", { class: "series", d, style: hueStyle(hue) });
}

// Returns a function that puts words beside a point: within the plot, and clear
// of the words before them and of any `dots`. A long name loses its start.
function captioner(plotWidth) {
  const taken = [];
  const mostLetters = Math.floor((plotWidth - PLOT.left) / LETTER_WIDTH) - 2;

  return function caption(x, y, allWords, dots = []) {
    const words =
      allWords.length > mostLetters
        ? `\u2026${allWords.slice(1 - mostLetters)}`
        : allWords;
    const width = LETTER_WIDTH * words.length;
    const beside = x + 12 + width < plotWidth ? x + 12 : x - 12 - width;
    const left = Math.max(PLOT.left + 2, beside);
    const isFree = (top) =>
      top > 12 &&
      top < PLOT.bottom &&
      !dots.some(
        ({ cx, cy }) =>
          Math.abs(cy - top + 4) < 13 && cx > left - 8 && cx < left + width + 8,
      ) &&
      taken.every(
        (other) =>
          Math.abs(other.top - top) > 14 ||
          other.left > left + width ||
          left > other.left + other.width,
      );
    const top = CAPTION_STEPS.map((step) => y + step).find(isFree);
    if (top === undefined) {
      return [];
    }
    taken.push({ left, top, width });
    const end = Math.min(Math.max(x, left), left + width);
    return [
      element("line", { class: "leader", x1: x, y1: y, x2: end, y2: top - 4 }),
      element("text", { class: "label", x: left, y: top }, words),
    ];
  };
}
