// `stoker service install` and `uninstall`: the units of the user's own systemd.
#pragma once

namespace stoker {

void install_user_units(bool as_json);
void uninstall_user_units(bool as_json);

}  // namespace stoker
