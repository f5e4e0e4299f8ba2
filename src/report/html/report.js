// Shows the cell that the address names. A cell's data is parsed only when it is first shown.

function showCell() {
  const sections = [...document.querySelectorAll("main > section")];
  const named = (id) => sections.find((section) => section.id === id);
  const chosen = named(location.hash.slice(1)) ?? named(document.body.dataset.first);
  for (const section of sections) section.hidden = section !== chosen;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${chosen.id}` ? "true" : null;
  const data = chosen?.querySelector("script");
  if (data) {
    data.remove();
    new Timeline(chosen, readModel(JSON.parse(data.textContent)));
  }
}

addEventListener("hashchange", showCell);
showCell();
