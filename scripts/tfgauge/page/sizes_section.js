// The section for a result of checkpoint_sizes.

const COLOURED_ROLES = ["weights", "optimizer", "moving_averages", "iterator"];
const SIZE_COLUMN = { key: "bytes", title: "Size", format: showBytes };

function roleHue(role) {
  const index = COLOURED_ROLES.indexOf(role);
  return index < 0 ? COLOURED_ROLES.length : index;
}

function roleName(role) {
  return role.replace("_", " ");
}

function bytesByRole(roles) {
  const whole = Object.values(roles).reduce((a, b) => a + b, 0);
  const labels = [];
  const bars = [];
  for (const [role, size] of Object.entries(roles)) {
    if (size > 0) {
      const label = `${roleName(role)} ${showBytes(size)}`;
      const style = `width:${(100 * size) / whole}%; ${hueStyle(roleHue(role))}`;
      const hasRoom = size > whole / 12;
      labels.push(label);
      bars.push(
        element("div", { style, title: label }, hasRoom ? label : null),
      );
    }
  }
  const stack = element("div", { class: "stack" }, bars);
  return part("Bytes by role", labels.join(" \u00b7 "), stack);
}

function tensorPath(tensor) {
  const name = tensor.variable?.includes("/") ? tensor.variable : tensor.name;
  return name.split("/.ATTRIBUTES")[0].split("/");
}

function checkStatus(checked, broken) {
  if (!checked) {
    return "The data was not read; -stats 1 or --check does that.";
  }
  return broken.length
    ? "Dashed boxes hold broken tensors."
    : "No tensor is broken.";
}

function sizesSection({ tensors, roles, checked }) {
  const items = tensors.map((tensor) => ({
    ...tensor,
    path: tensorPath(tensor),
    hue: roleHue(tensor.role),
  }));
  const broken = tensors.filter((tensor) => tensor.broken);
  const present = COLOURED_ROLES.map((role) =>
    roles[role] ? roleName(role) : null,
  );
  const elements = [
    ...bytesByRole(roles),
    ...part(
      "Bytes by scope",
      `${HOW_TO_ZOOM} ${checkStatus(checked, broken)}`,
      icicle(items, [SIZE_COLUMN]),
      legend([...present, "bookkeeping and overhead"]),
    ),
  ];
  if (broken.length) {
    const columns = [
      { key: "name", title: "Tensor" },
      SIZE_COLUMN,
      { key: "broken", title: "Fault" },
    ];
    elements.push(
      ...part("Broken tensors", "", table(broken, columns, "tensors")),
    );
  }
  return elements;
}
