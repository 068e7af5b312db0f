// The page's entry point, which draws the parts and connects them.

import { readAddress } from "./address.mjs";
import { drawCharts } from "./charts.mjs";
import { Details } from "./details.mjs";
import { Filters } from "./filters.mjs";
import { Rows } from "./rows.mjs";
import { drawSummary } from "./summary.mjs";
import { drawWorkSummary } from "./work.mjs";

const rowList = new Rows((child) => detailsPanel.open(child));
const detailsPanel = new Details(rowList);
const filters = new Filters((levels, terms) => rowList.show(levels, terms));

function followAddress() {
  const view = readAddress();
  filters.restore(view);
  rowList.restore(view);
  detailsPanel.restore(view.task);
}

drawSummary((name) => {
  filters.showOnly(name);
  if (rowList.shown.length === 1) detailsPanel.open(rowList.shown[0]);
});
drawWorkSummary();
drawCharts((time) => filters.showOnly(`at:${time.toFixed(3)}`));
addEventListener("popstate", followAddress);
followAddress();
