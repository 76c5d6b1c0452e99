// The keys of the grid of rejected rows.

/** Handles a key in one of the grid's cells. */
export function onCellKey(event, dialog) {
  const cell = event.target;
  if (event.isComposing || event.altKey) return;
  const isOneLine = !cell.value.includes("\n");
  if (event.key === "Escape") {
    event.preventDefault(); // Or the dialog would close.
    dialog.takeBack(cell);
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    cell.blur();
    dialog.go("check");
  } else if (event.key === "Enter" || (isOneLine && ["ArrowDown", "ArrowUp"].includes(event.key))) {
    event.preventDefault();
    const step = event.key === "ArrowUp" || event.shiftKey ? -1 : 1;
    const column = [...cell.closest("table").querySelectorAll("textarea:enabled")].filter((each) => each.dataset.cell === cell.dataset.cell);
    const next = column[column.indexOf(cell) + step] ?? cell;
    cell.blur(); // This sends the edit, also of the last cell.
    next.focus();
    next.select();
  }
}
