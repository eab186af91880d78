// Plots with two axes, in SVG. An axis is described by its `title`, the
// `values` that it must span, and whether it is `log` or has only `whole` numbers.
// It may have its own way to `show` them.
// A plot is drawn at the size that it is shown, so its text never shrinks.

const PLOT = { height: 340, left: 58, margin: 20, top: 14, bottom: 294 };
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

// Axes with a grid. drawMarks(x, y) returns what to draw in them: elements, and
// captions.
function plot(across, up, drawMarks) {
  const svg = element("svg", {
    role: "group",
    "aria-label": `${up.title} by ${across.title}`,
  });
  const line = readout();
  const whole = element(
    "div",
    {
      onclick: (event) =>
        svg.contains(event.target) && focusNearestDot(svg, event),
    },
    svg,
    line,
  );
  onNewWidth(() => {
    const width = pageWidth();
    const x = makeAxis(across, PLOT.left, width - PLOT.margin);
    const y = makeAxis(up, PLOT.bottom, PLOT.top);
    const marks = drawMarks(x, y).flat().filter(Boolean);
    const shapes = marks.filter((mark) => mark instanceof Element);
    const captions = marks.filter((mark) => !(mark instanceof Element));
    svg.setAttribute("viewBox", `0 0 ${width} ${PLOT.height}`);
    svg.replaceChildren(
      ...drawFrame(across, up, x, y, width),
      ...shapes,
      ...placeCaptions(captions, shapes, width),
    );
    const dots = [...svg.querySelectorAll(".dot")];
    const leftOf = (mark) => Number(mark.getAttribute("cx"));
    oneTabStop(
      whole,
      [...dots].sort((a, b) => leftOf(a) - leftOf(b)),
      dots[0],
    );
    for (const mark of dots) {
      mark.onfocus = () => (line.textContent = mark.textContent);
      line.textContent = "Choose a dot to read it.";
    }
  });
  return whole;
}

// A shape's `covers` lists the points that no caption may hide.

function dot(cx, cy, r, hue, words) {
  const attributes = { class: "dot", cx, cy, r, style: hueStyle(hue) };
  const mark = element("circle", attributes, element("title", {}, words));
  mark.covers = [
    [cx - r, cy],
    [cx + r, cy],
    [cx, cy - r],
    [cx, cy + r],
  ];
  return mark;
}

function polyline(points, attributes) {
  const d = `M${points.map((point) => point.join(" ")).join("L")}`;
  const mark = element("path", { ...attributes, d });
  mark.covers = points
    .slice(1)
    .flatMap((end, place) => pointsAlong(points[place], end));
  return mark;
}
