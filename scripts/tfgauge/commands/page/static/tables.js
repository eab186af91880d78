// Tables to sort and to search.

const MOST_TABLE_ROWS = 300;

function ascending(a, b) {
  if (a === b) {
    return 0;
  }
  return a < b ? -1 : 1;
}

// Matches any cell that holds the text, in which * stands for anything.
function searchPattern(text) {
  const literal = (piece) =>
    piece.replace(/[^\w\s]/g, "\\$&").replaceAll("us", "[u\u00b5]s");
  return new RegExp(text.trim().split(/\*+/).map(literal).join(".*"), "i");
}

// A column has a `key` and a `title`. One of numbers has a `format` too, and
// one with `make` has a button in each cell. One that is `signed` is sorted by
// size. `what` says what the rows are.
function table(rows, columns, what) {
  const body = element("tbody");
  const status = element("span", { class: "muted", "aria-live": "polite" });
  const search = element("input", {
    type: "search",
    placeholder: `Search ${what}`,
    "aria-label": `Search ${what}`,
    oninput: draw,
  });
  const frame = element("div", {
    class: "scroll",
    tabindex: 0,
    role: "region",
    "aria-label": `Table of ${what}`,
  });
  let sortColumn = columns.find((column) => column.sortFirst) || columns[1];
  let descending = !sortColumn.rising;

  function sortBy(column) {
    descending = column === sortColumn ? !descending : Boolean(column.format);
    sortColumn = column;
    draw();
  }

  // These are made once, so that they keep the focus.
  const headings = columns.map((column) =>
    element(
      "th",
      {
        class: column.format ? "number" : "words",
        onclick: () => sortBy(column),
      },
      element("button", {}, column.title),
    ),
  );

  function cell(row, { key, format, make }) {
    if (format) {
      return element("td", { class: "number" }, format(row[key]));
    }
    return element("td", { class: "words" }, make ? make(row) : row[key]);
  }

  function tableRow(row) {
    return element(
      "tr",
      {},
      columns.map((column) => cell(row, column)),
    );
  }

  function matches(row, wanted) {
    return columns.some(({ key, format }) =>
      wanted.test(format ? format(row[key]) : (row[key] ?? "")),
    );
  }

  function valueOf(row) {
    const value = row[sortColumn.key] ?? (sortColumn.format ? 0 : "");
    return sortColumn.signed ? Math.abs(value) : value;
  }

  function draw() {
    const wanted = searchPattern(search.value);
    const found = rows.filter((row) => matches(row, wanted));
    const sign = descending ? -1 : 1;
    found.sort((a, b) => sign * ascending(valueOf(a), valueOf(b)));
    const shown = found.slice(0, MOST_TABLE_ROWS);
    headings.forEach((heading) => heading.removeAttribute("aria-sort"));
    headings[columns.indexOf(sortColumn)].setAttribute(
      "aria-sort",
      descending ? "descending" : "ascending",
    );
    body.replaceChildren(...shown.map(tableRow));
    oneTabStop(body, [...body.querySelectorAll("button")]);
    frame.scrollTop = 0;
    status.textContent = `${shown.length} of ${rows.length} shown`;
  }

  draw();
  const head = element("thead", {}, element("tr", {}, headings));
  oneTabStop(head, [...head.querySelectorAll("button")]);
  frame.append(element("table", {}, head, body));
  const swipe =
    columns.length > 3 &&
    element("span", { class: "muted on-phone" }, "Swipe for more columns.");
  const tools = element("div", { class: "bar" }, search, status, swipe);
  return element("div", {}, tools, frame);
}
