// The page: a headline for each model, then a section for each result.
// subjects.py and section.py say what the data is.

const DRAWERS = {
  profile: profileSection,
  table: tableSection,
  sizes: sizesSection,
  run: runSection,
  cost: costSection,
  threads: threadsSection,
};

function tile({ title, value, meaning }) {
  return element(
    "div",
    {},
    element("span", {}, title),
    element("b", {}, value),
    element("span", { class: "muted" }, meaning),
  );
}

function headline({ label, figures, sections }, isOneOfSeveral) {
  const warnings = sections.flatMap(({ tool, warnings }) =>
    warnings.map((warning) => `${label}, ${tool}: ${warning}`),
  );
  const hasAny = figures.length + warnings.length > 0;
  return element(
    "header",
    {},
    isOneOfSeveral && hasAny && element("h2", {}, label),
    element("div", { class: "figures" }, figures.map(tile)),
    distinct(warnings).map((text) => element("p", { class: "warning" }, text)),
  );
}

function section({ kind, tool, title, model, facts, answer, data }, label) {
  return element(
    "section",
    { class: tool },
    element("h2", {}, label ? `${title}: ${label}` : title),
    element("p", { class: "answer" }, answer.join(" ")),
    note([tool, model, ...facts].join(" \u00b7 ")),
    DRAWERS[kind](data),
  );
}

function page(subjects) {
  const hasSeveral = subjects.length > 1;
  return element(
    "div",
    {},
    subjects.map((subject) => headline(subject, hasSeveral)),
    sideBySide(subjects),
    subjects.map(({ label, sections }) =>
      sections.map((one) => section(one, hasSeveral && label)),
    ),
  );
}

const subjects = JSON.parse(document.getElementById("results").textContent);
document.querySelector("main").append(page(subjects));
