const form = document.querySelector(".filters");
const rows = [...document.querySelectorAll("#matrix tbody tr")].map((row) => ({
  row,
  id: row.cells[0].textContent,
  verdicts: new Set([...row.querySelectorAll("td")].map((cell) => cell.dataset.verdict)),
}));

function filter() {
  const { search, family, verdict, differ } = form.elements;
  const words = search.value.toLowerCase().split(/\s+/);
  for (const { row, id, verdicts } of rows) {
    row.hidden = !(
      words.every((word) => id.toLowerCase().includes(word)) &&
      (!family.value || id.split(".")[0] === family.value) &&
      (!verdict.value || verdicts.has(verdict.value)) &&
      (!differ?.checked || verdicts.size > 1)
    );
  }
  form.elements.shown.value = `${rows.filter(({ row }) => !row.hidden).length} of ${rows.length}`;
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

form.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("change", filter);
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", reveal);
addEventListener("beforeprint", () => document.querySelectorAll(".finding").forEach((each) => (each.open = true)));
filter();
reveal();
