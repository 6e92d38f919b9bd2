const form = document.querySelector("#filters");
const turns = [...document.querySelectorAll(".wrong")].map((element) => ({
  element,
  kinds: element.dataset.kinds.split(","),
  text: element.textContent.toLowerCase(),
}));

function filter() {
  const { system, service, kind, text } = Object.fromEntries(new FormData(form));
  let shown = 0;
  for (const turn of turns) {
    const fits =
      (!system || turn.element.dataset.system === system) &&
      (!service || turn.element.dataset.service === service) &&
      (!kind || turn.kinds.includes(kind)) &&
      turn.text.includes(text.trim().toLowerCase());
    turn.element.hidden = !fits;
    shown += fits;
  }
  document.querySelector("#shown").textContent = `Showing ${shown} of ${turns.length}.`;
}

for (const type of ["input", "change"]) form.addEventListener(type, filter);
form.addEventListener("submit", (event) => event.preventDefault());
filter();
