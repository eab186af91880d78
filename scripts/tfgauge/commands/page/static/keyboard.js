// A picture or a row of buttons is one stop for the Tab key, and the arrow keys
// move inside it.

// The nearest of `items` that lies above (-1) or below (1) this one.
function neighbour(items, item, direction) {
  const from = item.getBoundingClientRect();
  let nearest = item;
  let least = Infinity;
  for (const other of items) {
    const to = other.getBoundingClientRect();
    const ahead =
      (direction * (to.top + to.bottom - from.top - from.bottom)) / 2;
    const aside = Math.max(
      0,
      to.left - from.right + 2,
      from.left - to.right + 2,
    );
    if (ahead > 1 && ahead + 100 * aside < least) {
      least = ahead + 100 * aside;
      nearest = other;
    }
  }
  return nearest;
}

// Call it again when the container has new items. Left and right follow their
// order, and so reach them all.
function oneTabStop(container, items, first = items[0]) {
  function makeStop(chosen) {
    items.forEach((item) => (item.tabIndex = item === chosen ? 0 : -1));
  }

  makeStop(first);
  items.forEach((item) => item.addEventListener("focus", () => makeStop(item)));
  container.onkeydown = (event) => {
    const place = items.indexOf(event.target);
    const moves = {
      ArrowLeft: () => items[place - 1],
      ArrowRight: () => items[place + 1],
      ArrowUp: () => neighbour(items, event.target, -1),
      ArrowDown: () => neighbour(items, event.target, 1),
      Home: () => items[0],
      End: () => items.at(-1),
    };
    if (place >= 0 && event.key in moves && !event.altKey && !event.metaKey) {
      event.preventDefault();
      moves[event.key]()?.focus();
    }
  };
}
