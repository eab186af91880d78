// Plots with two axes, in SVG. An axis is described by its `title`, the
// `values` that it must span, and whether it is `log`.

const PLOT = {
  width: 1000,
  height: 360,
  left: 64,
  right: 976,
  top: 14,
  bottom: 314,
};

// Whole powers of ten around the values, as their exponents.
function logRange(values) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.ceil(Math.log10(largest(values)));
  return { low, high: Math.max(low + 1, high), step: 1 };
}

// From 0 to a little past the values, in at most seven round steps.
function linearRange(values) {
  const most = largest(values);
  const power = 10 ** Math.floor(Math.log10(most / 5 || 1));
  const roundSteps = [1, 2, 5, 10].map((factor) => factor * power);
  const step = roundSteps.find((candidate) => most / candidate <= 7);
  const high = Math.ceil((most * 1.04) / step) * step;
  return { low: 0, high: Math.max(step, high), step };
}

// An axis's ticks, and at(), which takes a value to its pixel.
function makeAxis({ values, log }, firstPixel, lastPixel) {
  const { low, high, step } = log ? logRange(values) : linearRange(values);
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

// Axes with a grid. drawMarks(x, y) returns what to draw in them.
function plot(across, up, drawMarks) {
  const { width, height, left, right, top, bottom } = PLOT;
  const x = makeAxis(across, left, right);
  const y = makeAxis(up, bottom, top);
  const frame = [];
  for (const tick of x.ticks) {
    const pixel = x.at(tick);
    frame.push(gridLine(pixel, pixel, top, bottom));
    frame.push(plotText({ x: pixel, y: bottom + 17 }, threeDigits(tick)));
  }
  for (const tick of y.ticks) {
    const pixel = y.at(tick);
    const place = { x: left - 8, y: pixel + 4, "text-anchor": "end" };
    frame.push(gridLine(left, right, pixel, pixel));
    frame.push(plotText(place, threeDigits(tick)));
  }
  const upright = `translate(14 ${bottom / 2}) rotate(-90)`;
  frame.push(plotText({ x: (left + width) / 2, y: height - 6 }, across.title));
  frame.push(plotText({ transform: upright }, up.title));
  const attributes = {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": `${up.title} by ${across.title}`,
  };
  return element("svg", attributes, frame, drawMarks(x, y));
}

function dot(cx, cy, r, hue, tooltip) {
  const attributes = { class: "dot", cx, cy, r, style: hueStyle(hue) };
  return element("circle", attributes, element("title", {}, tooltip));
}

// Words beside a point, on the side that has room for them.
function caption(x, y, words) {
  const isOnTheRight = x > 0.6 * PLOT.width;
  const attributes = {
    class: "label",
    x: isOnTheRight ? x - 12 : x + 12,
    y: Math.max(12, y - 8),
    "text-anchor": isOnTheRight ? "end" : "start",
  };
  return element("text", attributes, words);
}
