// An icicle: a tree of scopes as rows of boxes, each as wide as its share.
//
// An item has a `path` of scopes, a `hue`, and a number for each measure.
// A measure has a `key`, a `title` and a `format`.

const HOW_TO_ZOOM =
  "A box's width is its share. Choose one to zoom in, and one above it to zoom out.";
const ROW_HEIGHT = 34;
const ROWS_BELOW_FOCUS = 5;
const NARROWEST_BOX = 0.002; // narrower ones are not drawn, which keeps it quick
const LABEL_MARGIN = 9; // pixels
const CROWDED = 12; // more boxes than this side by side are put into groups

function newScope(name, parent) {
  return { name, parent, children: new Map(), sums: {}, sumsByHue: {} };
}

// What an item has that is no part of the items under it: a weight beside its
// slots, which are named after it.
function ownPart(scope) {
  scope.own ||= newScope(`${scope.name} itself`, scope);
  return scope.own;
}

function childrenOf(scope, key) {
  const children = [...scope.children.values()];
  const hasOthers = children.some((child) => child.sums[key]);
  return hasOthers && scope.own ? [scope.own, ...children] : children;
}

function addToScope(scope, item, measures) {
  scope.broken ||= item.broken;
  for (const { key } of measures) {
    const amount = item[key] || 0;
    scope.sums[key] = (scope.sums[key] || 0) + amount;
    scope.sumsByHue[key] ||= [0, 0, 0, 0, 0];
    scope.sumsByHue[key][item.hue] += amount;
  }
}

// Each scope sums the measures of the items under it.
function scopeTree(items, measures, rootName) {
  const root = newScope(rootName, null);
  root.scopeOfItem = new Map();
  for (const item of items) {
    let scope = root;
    addToScope(scope, item, measures);
    for (const name of item.path) {
      if (!scope.children.has(name)) {
        scope.children.set(name, newScope(name, scope));
      }
      scope = scope.children.get(name);
      addToScope(scope, item, measures);
    }
    addToScope(ownPart(scope), item, measures);
    root.scopeOfItem.set(item.name, scope);
  }
  return root;
}

// The first 0, 1 and 2 words of a name: "", "conv2" and "conv2_block1".
function nameStarts(name) {
  const words = name.split("_");
  return [0, 1, 2].map((count) => words.slice(0, count).join("_"));
}

// Many layers side by side, such as conv2_block1_a, get scopes from the words
// that their names start with: conv2_*, then conv2_block1_*.
function withGroups(items) {
  const keyOf = (path, depth, start) =>
    `${path.slice(0, depth).join("/")}/${start}`;
  const namesByStart = new Map();
  for (const { path } of items) {
    path.forEach((name, depth) => {
      for (const start of nameStarts(name)) {
        const key = keyOf(path, depth, start);
        if (!namesByStart.has(key)) {
          namesByStart.set(key, new Set());
        }
        namesByStart.get(key).add(name);
      }
    });
  }

  function groupsAbove(path, depth) {
    const starts = nameStarts(path[depth]);
    const sizes = starts.map(
      (start) => namesByStart.get(keyOf(path, depth, start)).size,
    );
    const groups = [];
    for (const words of [1, 2]) {
      const outer = sizes[words - 1];
      if (outer > CROWDED && sizes[words] > 1 && sizes[words] < outer) {
        groups.push(`${starts[words]}_*`);
      }
    }
    return groups;
  }

  return items.map((item) => {
    const path = item.path.flatMap((name, depth) => [
      ...groupsAbove(item.path, depth),
      name,
    ]);
    return { ...item, path };
  });
}

// Inside the group conv2_*, conv2_block1 goes by block1.
function shortName(scope) {
  const parentName = scope.parent?.name ?? "";
  const groupStart = parentName.slice(0, -1);
  if (parentName.endsWith("_*") && scope.name.startsWith(groupStart)) {
    return scope.name.slice(groupStart.length) || scope.name;
  }
  return scope.name;
}

function fullName(scope) {
  const names = [];
  for (let each = scope; each.parent; each = each.parent) {
    if (each === scope || !each.name.endsWith("_*")) {
      names.unshift(each.name);
    }
  }
  return names.join("/") || scope.name;
}

// Ever shorter forms of a name, each with the word that sets it apart from the
// most similar of `others`: block2_*, then block2, then only its 2.
function abbreviations(name, others) {
  const wordsOf = (text) => text.match(/\d+|\p{L}+|./gu) ?? [];
  const words = wordsOf(name);
  const firstDifference = (other) => {
    const theirs = wordsOf(other);
    const place = words.findIndex((word, index) => word !== theirs[index]);
    return place < 0 ? words.length - 1 : place;
  };
  const last = Math.max(0, largest(others.map(firstDifference)));
  const isWhole = ["", "_*"].includes(words.slice(last + 1).join(""));
  const forms = words.slice(0, last + 1).map((word, start) => {
    const kept = words.slice(start, last + 1).join("");
    return `${start ? "\u2026" : ""}${kept}${isWhole ? "" : "\u2026"}`;
  });
  if (/\d/.test(words[last])) {
    return [...forms, words[last]];
  }
  const starts = [8, 6, 4].map((letters) => `${name.slice(0, letters)}\u2026`);
  return [...forms, ...starts];
}

// For boxes side by side, each with a `name`, a `value` and its `room`: the
// longest label that fits whole. No two read the same.
function labelsFor(siblings) {
  const labels = siblings.map(({ name, value, room }, place) => {
    if (room < textWidth("0")) {
      return "";
    }
    const others = siblings
      .filter((_, other) => other !== place)
      .map((other) => other.name);
    const forms = [
      `${name} \u00b7 ${value}`,
      name,
      ...abbreviations(name, others),
    ];
    return forms.find((form) => textWidth(form) <= room) ?? "";
  });
  return labels.map((label) =>
    labels.indexOf(label) === labels.lastIndexOf(label) ? label : "",
  );
}

// The element has a method zoomTo(), which takes the name of an item.
function icicle(items, allMeasures, rootName = "all") {
  const root = scopeTree(withGroups(items), allMeasures, rootName);
  const measures = allMeasures.filter(({ key }) => root.sums[key] > 0);
  if (!measures.length) {
    return note("Nothing to draw.");
  }
  const area = element("div", { class: "icicle", role: "group" });
  const line = readout();
  const boxes = new Map(); // by scope
  let measure = measures[0];
  let focus = root;

  function describe(scope) {
    const value = scope.sums[measure.key];
    const share = showPercent(value / root.sums[measure.key]);
    const words = `${fullName(scope)}: ${measure.format(value)}`;
    return scope === root ? words : `${words}, ${share} of ${rootName}`;
  }

  function zoomTo(scope) {
    focus = scope;
    draw();
    boxes.get(focus).focus();
  }

  // It takes the hue that most of it has. `left` and `width` are fractions.
  function drawBox({ scope, left, width }, row, label) {
    const byHue = scope.sumsByHue[measure.key];
    const place = `left:${100 * left}%; width:${100 * width}%`;
    const hue = hueStyle(byHue.indexOf(largest(byHue)));
    const attributes = {
      class: scope.broken ? "broken" : undefined,
      title: describe(scope),
      "aria-label": describe(scope),
      style: `${place}; top:${ROW_HEIGHT * row}px; ${hue}`,
      onclick: () => zoomTo(scope),
      onfocus: () => (line.textContent = describe(scope)),
    };
    boxes.set(scope, element("button", attributes, label));
  }

  function drawSiblings(siblings, row) {
    const fullWidth = pageWidth();
    const labels = labelsFor(
      siblings.map(({ scope, width }) => ({
        name: `${scope.broken ? "\u26a0 " : ""}${shortName(scope)}`,
        value: measure.format(scope.sums[measure.key]),
        room: width * fullWidth - LABEL_MARGIN,
      })),
    );
    siblings.forEach((box, place) => drawBox(box, row, labels[place]));
  }

  function boxesUnder({ scope, left, width }) {
    const found = [];
    for (const child of childrenOf(scope, measure.key)) {
      const share = (width * child.sums[measure.key]) / scope.sums[measure.key];
      if (share > NARROWEST_BOX) {
        found.push({ scope: child, left, width: share });
      }
      left += share;
    }
    return found;
  }

  function draw() {
    while (!focus.sums[measure.key]) {
      focus = focus.parent;
    }
    boxes.clear();
    const lineage = [];
    for (let scope = focus; scope; scope = scope.parent) {
      lineage.unshift({ scope, left: 0, width: 1 });
    }
    lineage.forEach((box, row) => drawSiblings([box], row));
    let row = lineage.length;
    let families = [boxesUnder(lineage.at(-1))];
    while (families.flat().length && row < lineage.length + ROWS_BELOW_FOCUS) {
      families.forEach((siblings) => drawSiblings(siblings, row));
      families = families.flat().map(boxesUnder);
      row += 1;
    }
    area.replaceChildren(...boxes.values());
    area.style.height = `${ROW_HEIGHT * row}px`;
    oneTabStop(area, [...boxes.values()], boxes.get(focus));
    line.textContent = describe(focus);
  }

  const buttons = chooser(measures, (choice) => {
    measure = choice;
    draw();
  });
  onNewWidth(draw);
  const whole = element("div", {}, buttons, area, line);
  whole.zoomTo = (name) => zoomTo(root.scopeOfItem.get(name));
  return whole;
}
