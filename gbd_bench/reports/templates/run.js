// Controls of the embedding map: the colour scheme of its points, and the highlighted classes.
for (const map of document.querySelectorAll(".map")) {
  const select = map.querySelector("select");
  const updateColours = () => (map.dataset.by = select.value);
  select.addEventListener("change", updateColours);
  addEventListener("pageshow", updateColours); // After Back, a browser may restore the menu without a change event.
  for (const button of map.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") === "false");
      const selectedLabels = [...map.querySelectorAll("[aria-pressed=true]")].map(({ value }) => value);
      for (const point of map.querySelectorAll("path")) {
        point.classList.toggle("faded", selectedLabels.length > 0 && !selectedLabels.includes(point.dataset.label));
      }
    });
  }
}
