// Words beside the points of a plot, clear of each other and of every line.

const CAPTION_HEIGHT = 16;
const CAPTION_STEPS = [
  0, -16, 16, -32, 32, -48, 48, -64, 64, -80, 80, 96, 112, 128, 144,
];

// For plot() to place. The earlier ones get the better places.
function caption(x, y, words) {
  return { x, y, words };
}

function pointsAlong([x1, y1], [x2, y2]) {
  const steps = Math.ceil(Math.hypot(x2 - x1, y2 - y1) / 3) || 1;
  return Array.from({ length: steps + 1 }, (_, step) => [
    x1 + ((x2 - x1) * step) / steps,
    y1 + ((y2 - y1) * step) / steps,
  ]);
}

function isInside([x, y], box) {
  return (
    x > box.x - 2 &&
    x < box.x + box.width + 2 &&
    y > box.y - 2 &&
    y < box.y + box.height + 2
  );
}

function overlap(a, b) {
  const across = a.x < b.x + b.width && b.x < a.x + a.width;
  return across && Math.abs(a.y - b.y) < CAPTION_HEIGHT;
}

// A long name loses its start.
function shortened(words, room) {
  let text = words;
  for (let start = 1; textWidth(text) > room && start < words.length; start++) {
    text = `\u2026${words.slice(start)}`;
  }
  return text;
}

// The boxes where a caption might go, nearest first, each with its leader.
function placesFor({ x, y }, width, plotWidth) {
  const inPlot = (left) =>
    Math.max(PLOT.left + 2, Math.min(left, plotWidth - width));
  const places = CAPTION_STEPS.flatMap((step) =>
    [x + 14, x - 14 - width].map((left) => {
      const top = y + step - CAPTION_HEIGHT / 2;
      const box = { x: inPlot(left), y: top, width, height: CAPTION_HEIGHT };
      const end = [
        Math.min(Math.max(x, box.x), box.x + width),
        Math.min(Math.max(y, top), top + CAPTION_HEIGHT),
      ];
      return { box, end, leader: pointsAlong([x, y], end) };
    }),
  );
  return places.filter(
    ({ box }) => box.y >= 0 && box.y + box.height < PLOT.bottom,
  );
}

// A caption that has no free place is left out, unless it is the first.
function placeCaptions(captions, shapes, plotWidth) {
  const covered = shapes.flatMap((shape) => shape.covers ?? []);
  const boxes = [];
  const isFree = ({ box, leader }) =>
    !covered.some((point) => isInside(point, box)) &&
    !boxes.some(
      (other) =>
        overlap(box, other) || leader.some((point) => isInside(point, other)),
    );

  return captions.flatMap((each, order) => {
    const words = shortened(each.words, plotWidth - PLOT.left - 8);
    const places = placesFor(each, textWidth(words) + 4, plotWidth);
    const place = places.find(isFree) ?? (order === 0 && places[0]);
    if (!place) {
      return [];
    }
    const { box, end, leader } = place;
    boxes.push(box);
    covered.push(...leader);
    return [
      element("line", {
        class: "leader",
        x1: each.x,
        y1: each.y,
        x2: end[0],
        y2: end[1],
      }),
      element("rect", { class: "ground", ...box }),
      element("text", { class: "label", x: box.x + 2, y: box.y + 12 }, words),
    ];
  });
}
