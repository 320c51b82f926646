// Follows the tables' links as Streamlit follows the Back button, without loading the app again.
document.onclick = (event) => {
  const link = event.target.closest(".wg a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
};
