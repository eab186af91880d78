// The page: a headline for each model, then a section for each result.
// subjects.py and section.py say what the data is.

const DRAWERS = {
  profile: profileSection,
  table: tableSection,
  sizes: sizesSection,
  run: runSection,
  cost: costSection,
  bounds: boundsSection,
  threads: threadsSection,
};

function tile({ title, value, meaning, has_failed }) {
  return element(
    "div",
    { class: has_failed ? "failed" : undefined },
    element("span", {}, title),
    element("b", {}, has_failed && "\u26a0 ", value),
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

function section(content, label) {
  const { kind, tool, title, model, facts, answer, has_failed, data } = content;
  return element(
    "section",
    { class: tool },
    element("h2", {}, label ? `${title}: ${label}` : title),
    answerOf(answer, has_failed),
    note([tool, model, ...facts].join(" \u00b7 ")),
    DRAWERS[kind](data),
  );
}

// A link to each section, and to each of its parts.
function contents(sections) {
  const items = sections.map((one, number) => {
    const links = [...one.querySelectorAll("h2, h3")].map((heading, place) => {
      heading.id = `part-${number + 1}-${place}`;
      heading.tabIndex = -1; // so that Tab goes on from there
      return element("a", { href: `#${heading.id}` }, heading.textContent);
    });
    return element("li", {}, links);
  });
  return element("nav", { "aria-label": "Contents" }, element("ul", {}, items));
}

function page(subjects) {
  const hasSeveral = subjects.length > 1;
  const ofResults = subjects.flatMap(({ label, sections }) =>
    sections.map((one) => section(one, hasSeveral && label)),
  );
  const hasFailed = ({ sections }) => sections.some((one) => one.has_failed);
  const failedFirst = [...subjects].sort((a, b) => hasFailed(b) - hasFailed(a));
  const sections = [sideBySide(subjects), ...ofResults].filter(Boolean);
  return element(
    "div",
    {},
    failedFirst.map((subject) => headline(subject, hasSeveral)),
    contents(sections),
    sections,
  );
}

const subjects = JSON.parse(document.getElementById("results").textContent);
document.querySelector("main").append(page(subjects));
