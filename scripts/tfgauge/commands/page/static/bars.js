// Bars, made of plain elements so that their words wrap on a narrow screen.

// One bar of shares, with a key. A piece has a `name`, an `amount` and a `hue`.
function stack(allPieces, format) {
  const pieces = allPieces.filter(({ amount }) => amount > 0);
  const whole = sum(pieces.map(({ amount }) => amount));
  const bars = [];
  const entries = [];
  for (const { name, amount, hue } of pieces) {
    const style = `width:${(100 * amount) / whole}%; ${hueStyle(hue)}`;
    const key = element("span", { class: "key", style: hueStyle(hue) });
    const words = `${name} ${format(amount)} (${showPercent(amount / whole)})`;
    bars.push(element("div", { style, title: words }));
    entries.push(element("span", { class: "entry" }, key, words));
  }
  return [element("div", { class: "stack" }, bars), note(entries)];
}

// The pieces of a stack, from amounts by name.
function piecesOf(amounts, hueOf = (name, place) => place) {
  return Object.entries(amounts).map(([name, amount], place) => ({
    name: name.replaceAll("_", " "),
    amount,
    hue: hueOf(name, place),
  }));
}

// Bars on one scale. A row has a `name`, `words` and `pieces`, each of which
// has an `amount` and a `hue`.
function barChart(rows) {
  const lengthOf = (row) => sum(row.pieces.map(({ amount }) => amount));
  const longest = largest(rows.map(lengthOf)) || 1;

  function bar({ amount, hue }) {
    const style = `width:${(100 * amount) / longest}%; ${hueStyle(hue)}`;
    return element("div", { style });
  }

  const cells = rows.map((row) => [
    element("span", { class: "name" }, row.name),
    element("div", { class: "stack" }, row.pieces.map(bar)),
    element("span", { class: "words" }, row.words),
  ]);
  return element("div", { class: "bars" }, cells);
}

// From milliseconds by name. One that is null is left out.
function timeBars(times) {
  const known = Object.entries(times).filter(([, ms]) => ms !== null);
  return barChart(
    known.map(([name, amount], hue) => ({
      name,
      words: showMs(amount),
      pieces: [{ amount, hue }],
    })),
  );
}
