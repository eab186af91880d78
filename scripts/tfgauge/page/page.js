// The page: the headline figures, then a section for each result.
// sections.py says what the data of each section is.

const SECTIONS = {
  model_prof: { title: "Params, FLOPs and time", draw: profileSection },
  checkpoint_sizes: { title: "What the checkpoint holds", draw: sizesSection },
  cost_analysis: {
    title: "Measured against predicted cost",
    draw: costSection,
  },
  thread_bench: { title: "Thread settings", draw: threadsSection },
};

function headline(results) {
  const tools = distinct(results.map((result) => result.tool));
  const aToolRepeats = tools.length < results.length;
  const tiles = [];
  for (const { figures, model } of results) {
    for (const [name, value] of Object.entries(figures)) {
      const title = aToolRepeats ? `${name} \u00b7 ${model}` : name;
      const label = element("span", { class: "muted" }, title);
      tiles.push(element("div", {}, label, element("b", {}, value)));
    }
  }
  return element("div", { class: "figures" }, tiles);
}

function warnings(results) {
  const texts = results.flatMap((result) =>
    result.warnings.map((warning) => `${result.tool}: ${warning}`),
  );
  return distinct(texts).map((text) =>
    element("p", { class: "warning" }, text),
  );
}

function section(result) {
  const { title, draw } = SECTIONS[result.tool];
  const facts = [result.tool, result.model, ...result.facts];
  return element(
    "section",
    { class: result.tool },
    element("h2", {}, title),
    note(facts.join(" \u00b7 ")),
    draw(result),
  );
}

const results = JSON.parse(document.getElementById("results").textContent);
const main = document.querySelector("main");
main.append(headline(results), ...warnings(results), ...results.map(section));
