// An icicle: a tree of scopes as rows of boxes, each as wide as its share.
//
// An item has a `path` of scopes, a `hue`, and a number for each measure.
// A measure has a `key`, a `title` and a `format`.

const HOW_TO_ZOOM =
  "A box's width is its share. Choose one to zoom in, and one above it to zoom out.";
const ROW_HEIGHT = 34;
const ROWS_BELOW_FOCUS = 5;
const NARROWEST_BOX = 0.002; // narrower ones are not drawn, which keeps it quick
const NARROWEST_LABEL = 36; // pixels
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

// The element has a method zoomTo(), which takes the name of an item.
function icicle(items, allMeasures, rootName = "all") {
  const root = scopeTree(withGroups(items), allMeasures, rootName);
  const measures = allMeasures.filter(({ key }) => root.sums[key] > 0);
  if (!measures.length) {
    return note("Nothing to draw.");
  }
  const area = element("div", { class: "icicle" });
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
  function drawBox(scope, left, width, row) {
    const mark = scope.broken ? "\u26a0 " : "";
    const value = measure.format(scope.sums[measure.key]);
    const byHue = scope.sumsByHue[measure.key];
    const place = `left:${100 * left}%; width:${100 * width}%`;
    const hue = hueStyle(byHue.indexOf(largest(byHue)));
    const attributes = {
      class: scope.broken ? "broken" : undefined,
      title: describe(scope),
      style: `${place}; top:${ROW_HEIGHT * row}px; ${hue}`,
      onclick: () => zoomTo(scope),
      onfocus: () => (line.textContent = describe(scope)),
    };
    const hasRoom = width * pageWidth() > NARROWEST_LABEL;
    const text = hasRoom && `${mark}${shortName(scope)} \u00b7 ${value}`;
    boxes.set(scope, element("button", attributes, text));
  }

  // Returns the deepest row that it drew in.
  function drawTree(scope, left, width, row, lastRow) {
    drawBox(scope, left, width, row);
    let deepest = row;
    if (row === lastRow) {
      return deepest;
    }
    for (const child of childrenOf(scope, measure.key)) {
      const share = (width * child.sums[measure.key]) / scope.sums[measure.key];
      if (share > NARROWEST_BOX) {
        const reached = drawTree(child, left, share, row + 1, lastRow);
        deepest = Math.max(deepest, reached);
      }
      left += share;
    }
    return deepest;
  }

  function draw() {
    while (!focus.sums[measure.key]) {
      focus = focus.parent;
    }
    boxes.clear();
    const ancestors = [];
    for (let scope = focus.parent; scope; scope = scope.parent) {
      ancestors.unshift(scope);
    }
    ancestors.forEach((scope, row) => drawBox(scope, 0, 1, row));
    const row = ancestors.length;
    const deepest = drawTree(focus, 0, 1, row, row + ROWS_BELOW_FOCUS);
    area.replaceChildren(...boxes.values());
    area.style.height = `${ROW_HEIGHT * (deepest + 1)}px`;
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
