// Follows the tables' links as Streamlit follows the Back button, without loading the app again.
document.onclick = (event) => {
  const link = event.target.closest(".wg a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
};

// A table that is drawn again starts at its top, which would hide the row that was just chosen.
window.wgfarmRows ??= new MutationObserver(() => {
  const link = document.querySelector(".wg .current:not([data-shown])");
  if (!link) return;
  link.dataset.shown = "";
  const box = link.closest(".scroll");
  box.scrollTop += link.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
});
window.wgfarmRows.observe(document.body, { childList: true, subtree: true });
