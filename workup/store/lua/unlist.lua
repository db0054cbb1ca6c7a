-- Takes work-ups off the reviewers' list that can no longer be signed.
for _, id in ipairs(args.ids) do list_for_review('workup', id) end
return true
