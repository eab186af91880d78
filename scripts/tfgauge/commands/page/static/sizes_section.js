// The section for checkpoint_sizes's result of one checkpoint.

const ROLE_HUES = {
  weights: 0,
  optimizer: 1,
  moving_averages: 2,
  copies: 2,
  iterator: 3,
  assets: 2,
  graph_constants: 3,
};
const SIZE_COLUMN = { key: "bytes", title: "Size", format: showBytes };
const MOST_CHANGE_BARS = 15;

function roleHue(role) {
  return ROLE_HUES[role] ?? OTHER_HUE;
}

// The names for legend(), of the roles that these have.
function roleNames(roles) {
  const names = Array(OTHER_HUE + 1).fill(null);
  for (const role of distinct(roles)) {
    const others = names[roleHue(role)];
    const name = role.replace("_", " ");
    names[roleHue(role)] = others ? `${others}, ${name}` : name;
  }
  return names;
}

function brokenPart(broken, picture) {
  const showButton = ({ name }) =>
    element("button", { onclick: () => picture.zoomTo(name) }, "Show");
  const columns = [
    { key: "name", title: "Tensor" },
    SIZE_COLUMN,
    { key: "broken", title: "Fault" },
    { key: "name", title: "In the picture", make: showButton },
  ];
  return part(
    "Broken tensors",
    "In the picture, a dashed box holds one of these.",
    table(broken, columns, "tensors"),
  );
}

// Where the result lists fewer tensors than are broken.
function problemsPart(problems) {
  const rows = problems.map((name, place) => ({ name, place: place + 1 }));
  const columns = [
    { key: "name", title: "Problem" },
    { key: "place", title: "No.", format: String, rising: true },
  ];
  return part("All that the check found", "", table(rows, columns, "problems"));
}

function diffPart(changes) {
  const moved = changes.filter((c) => c.relative && c.role === "weights");
  moved.sort((a, b) => b.relative - a.relative);
  const bars = moved.slice(0, MOST_CHANGE_BARS).map((change) => ({
    name: change.name,
    words: showPercent(change.relative),
    pieces: [{ amount: change.relative, hue: 0 }],
  }));
  const rows = changes.map((change) => ({
    ...change,
    kind: change.broken ? "to or from NaN or Inf" : change.kind,
  }));
  const columns = [
    { key: "name", title: "Tensor" },
    { key: "relative", title: "Moved", format: showOrDash(showPercent) },
    { key: "kind", title: "Change" },
    { key: "role", title: "Role" },
  ];
  return part(
    "What changed",
    "The bars are the weights that moved furthest: the norm of the change, over the old norm.",
    bars.length > 0 && barChart(bars),
    table(rows, columns, "changes"),
  );
}

function sizesSection({ tensors, shown, roles, dtypes, problems, changes }) {
  const items = tensors.map((tensor) => ({
    ...tensor,
    path: tensor.name.split("/"),
    hue: roleHue(tensor.role),
  }));
  const picture = icicle(items, [SIZE_COLUMN], shown);
  const broken = tensors.filter((tensor) => tensor.broken);
  return [
    changes.length > 0 && diffPart(changes),
    part("Bytes by role", "", stack(piecesOf(roles, roleHue), showBytes)),
    Object.keys(dtypes).length > 1 &&
      part("Tensors by dtype", "", stack(piecesOf(dtypes), showBytes)),
    part(
      "Bytes by scope",
      HOW_TO_ZOOM,
      picture,
      legend(roleNames(tensors.map((tensor) => tensor.role))),
    ),
    broken.length > 0 && brokenPart(broken, picture),
    problems.length > 0 && problemsPart(problems),
  ];
}
