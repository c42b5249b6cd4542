// Shortcuts of the reading view. Tab reaches every control without them.

const SHORTCUTS = new Map(Object.entries({
  ArrowLeft: (pane) => pane.select(pane.step - 1),
  ArrowRight: (pane) => pane.select(pane.step + 1),
  Home: (pane) => pane.select(0),
  End: (pane) => pane.select(Infinity),
  d: (pane) => pane.response.deciding && pane.select(pane.response.deciding.step),
  j: () => stepThroughMatches(1),
  k: () => stepThroughMatches(-1),
  J: () => stepThroughPrompts(1),
  K: () => stepThroughPrompts(-1),
  c: () => $("compare").click(),
  "/": () => {
    showListOnPhone(true);
    $("filters").elements.q.select();
  },
}));

addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (address.view !== "read" || !panes[0].response || ctrlKey || metaKey || altKey) return;
  if (target.matches("input, select")) {
    if (key === "Escape") {
      event.preventDefault();
      panes[0].text.focus();
    }
  } else if (SHORTCUTS.has(key)) {
    event.preventDefault();
    SHORTCUTS.get(key)(panes.find(({ node }) => node.contains(target)) ?? panes[0]);
  }
});
