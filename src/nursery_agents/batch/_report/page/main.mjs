// The page's entry point, which draws the parts and connects them.

import { drawCharts } from "./charts.mjs";
import { isWork } from "./data.mjs";
import { Details } from "./details.mjs";
import { Filters } from "./filters.mjs";
import { Rows } from "./rows.mjs";
import { drawSummary } from "./summary.mjs";

const rowList = new Rows((child) => detailsPanel.open(child));
const detailsPanel = new Details(rowList);
const filters = new Filters((levels) => rowList.show(levels));

drawSummary((label, ids) => {
  const members = new Set(ids);
  filters.showOnly(label, (child) => members.has(child.id));
  if (ids.length === 1) detailsPanel.open(rowList.shown[0]);
});
drawCharts((label, time) => {
  const isThen = ([start, end]) => start <= time && time <= end;
  filters.showOnly(label, (child) => child.phases.filter(isWork).some(isThen));
});
detailsPanel.followAddress();
