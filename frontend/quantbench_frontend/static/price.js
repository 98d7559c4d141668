// Turns the price per hour into the table's cost column, and remembers it in this browser.
// A classic script, since the report inlines it.
(() => {
  // A price that is typed over a spec's own holds only for runs with that same one.
  const keyOf = (field) => `price-per-hour:${field.defaultValue}`;

  // As wording.number writes it: three significant digits, but every digit before the point.
  function written(cost) {
    const digits = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
    return cost.toLocaleString("en-US", cost < 1000 ? digits : { maximumFractionDigits: 0 });
  }

  function show(field) {
    const typed = field.value.replace(/[\p{Sc}\s]/gu, "");
    const price = Number(typed.replace(",", "."));
    const mayBeThousands = /^[1-9]\d*,\d{3}$/.test(typed);
    const isUsable = price > 0 && Number.isFinite(price) && !mayBeThousands;
    const problem = document.getElementById("price-problem");
    const isUnfinished = /^0?[.,]?0*$/.test(typed);
    problem.textContent = isUsable || isUnfinished ? "" : "Type a number, such as 0.35.";
    for (const cell of document.querySelectorAll("[data-cost]")) {
      cell.hidden = !isUsable;
      if (isUsable && cell.dataset.cost) cell.textContent = written(price * cell.dataset.cost);
    }
  }

  function restore() {
    const field = document.getElementById("price");
    if (!field) return;
    field.value = localStorage.getItem(keyOf(field)) ?? field.defaultValue;
    show(field);
  }

  document.addEventListener("input", ({ target }) => {
    if (target.id !== "price") return;
    show(target);
    localStorage.setItem(keyOf(target), target.value);
  });
  document.addEventListener("refreshed", restore);
  restore();
})();
