function select(step, origin) {
  for (const element of document.querySelectorAll(".selected, .shown")) {
    element.classList.remove("selected", "shown");
  }
  for (const element of document.querySelectorAll(`[data-step="${step}"], [data-ends~="${step}"]`)) {
    element.classList.add("selected");
    element.closest("article")?.classList.add("shown");
    // Unlike scrollIntoView, this leaves a notebook around the page where it is.
    const pane = element.closest("nav, .instances");
    if (pane && element.dataset.step && !pane.contains(origin)) {
      const distance = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
      if (distance < 0 || distance > pane.clientHeight - element.offsetHeight) {
        pane.scrollTop += distance - pane.clientHeight / 3;
      }
    }
  }
}

for (const type of ["click", "focusin"]) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest("[data-step]");
    if (target) select(target.dataset.step, target);
  });
}

const slowest = document.querySelector("article.shown [data-step]");
if (slowest) select(slowest.dataset.step, null);
